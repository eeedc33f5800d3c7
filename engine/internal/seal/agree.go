package seal

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
)

// The certificate proves nothing, and nobody checks it. What proves a peer is the token, which Agree ties to the session.
var config = sync.OnceValue(func() *tls.Config {
	public, private, _ := ed25519.GenerateKey(nil) // neither this nor the next call can fail
	certificate, _ := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		MinVersion:   tls.VersionTLS13, InsecureSkipVerify: true, SessionTicketsDisabled: true,
	}
})

// Agree runs a TLS handshake on a connection. The two ends get the same secret only if they hold the same token and have
// the same session, which a relay that ends TLS cannot bring about.
//
// The dialer must send its next bytes through the session, and then await an answer. The session may then be dropped.
func Agree(conn net.Conn, dials bool, token []byte) (secret Secret, session net.Conn, err error) {
	t := tls.Server(conn, config())
	if dials {
		t = tls.Client(conn, config())
	}
	if err := t.Handshake(); err != nil {
		return nil, nil, err
	}
	state := t.ConnectionState()
	exported, err := state.ExportKeyingMaterial("EXPORTER-silvic-net", nil, sha256.Size)
	mac := hmac.New(sha256.New, token)
	mac.Write(exported)
	return mac.Sum(nil), t, err
}
