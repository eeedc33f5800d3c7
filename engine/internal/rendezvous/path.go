package rendezvous

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"sync"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

var hostname = sync.OnceValue(func() string {
	name, _ := os.Hostname()
	return name
})

// pathOf sums up a connection as one end sees it. The two ends see the same only if they are on hosts of one name, and
// nothing forwards between them.
func pathOf(conn net.Conn, direction link.Direction) [8]byte {
	dialer, acceptor := conn.LocalAddr(), conn.RemoteAddr()
	if direction == link.Incoming {
		dialer, acceptor = acceptor, dialer
	}
	sum := sha256.Sum256(fmt.Append(nil, hostname(), dialer, acceptor))
	return [8]byte(sum[:])
}

// remote returns nil if a connection stays within this host. Both ends come to the same answer.
func (e *Endpoint) remote(conn net.Conn, theirs wire.Hello, direction link.Direction) *link.Remote {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	ours, other := tcp.LocalAddr().(*net.TCPAddr).IP, tcp.RemoteAddr().(*net.TCPAddr).IP
	endsHere := ours.IsLoopback() || other.IsLoopback() || other.Equal(ours)
	if theirs.Path == pathOf(conn, direction) && endsHere {
		return nil
	}
	return &link.Remote{Packs: !e.Settings.Unpacked, Tunnelled: endsHere, RoundTrip: link.RoundTrip(tcp)}
}
