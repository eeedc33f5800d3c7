package rendezvous

import (
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// handshakeWithin is how long a connection may take to prove itself.
const handshakeWithin = 10 * time.Second

var errWrongToken = errors.New("it does not hold this job's token: it belongs to another job, or to an earlier attempt")

// errWithdrawn ends a connection that its dialer no longer needs, which is no refusal.
var errWithdrawn = errors.New("it withdrew")

// The single bytes that close a handshake.
const (
	declined byte = iota
	accepted
)

func (e *Endpoint) hello(conn net.Conn, direction link.Direction, peer int, purpose wire.Purpose) wire.Hello {
	hello := wire.Hello{
		Settings: e.Settings, Purpose: purpose, From: e.Rank, To: peer, Heartbeat: e.Heartbeat, Local: e.local,
		Path: pathOf(conn, direction),
	}
	if groups := e.groups.Load(); groups != nil && direction == link.Outgoing {
		hello.Group = (*groups)[peer]
	}
	_, _ = rand.Read(hello.Nonce[:]) // it never fails
	return hello
}

// introduce is the dialer's half of the handshake. The dialer proves itself first, so that a stranger who connects
// learns nothing with which to guess the token.
func (e *Endpoint) introduce(conn net.Conn, peer int, purpose wire.Purpose) (wire.Hello, error) {
	ours := e.hello(conn, link.Outgoing, peer, purpose)
	sent := ours.Encode()
	if _, err := conn.Write(sent); err != nil {
		return wire.Hello{}, err
	}
	theirs, received, err := wire.ReadHello(conn)
	if err != nil {
		return theirs, err
	}
	if _, err := conn.Write(wire.Proof(e.Token, wire.Dialer, sent, received)); err != nil {
		return theirs, err
	}
	var reply [1 + wire.ProofSize]byte
	if _, err := io.ReadFull(conn, reply[:]); err != nil {
		return theirs, err
	}
	if reply[0] != accepted || !hmac.Equal(reply[1:], wire.Proof(e.Token, wire.Acceptor, sent, received)) {
		return theirs, errWrongToken
	}
	return theirs, e.compare(ours, theirs, theirs.From)
}

// challenge is the acceptor's half of the handshake.
func (e *Endpoint) challenge(conn net.Conn, theirs wire.Hello, received []byte, onProof func()) error {
	ours := e.hello(conn, link.Incoming, theirs.From, theirs.Purpose)
	sent := ours.Encode()
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	var proof [wire.ProofSize]byte
	if _, err := io.ReadFull(conn, proof[:]); err != nil {
		return err
	}
	if !hmac.Equal(proof[:], wire.Proof(e.Token, wire.Dialer, received, sent)) {
		_, _ = conn.Write(make([]byte, 1+wire.ProofSize))
		return errWrongToken
	}
	onProof()
	if _, err := conn.Write(append([]byte{accepted}, wire.Proof(e.Token, wire.Acceptor, received, sent)...)); err != nil {
		return err
	}
	return e.compare(theirs, ours, theirs.From)
}

// compare finds what two holders of the token disagree on. No retry would cure that.
func (e *Endpoint) compare(dialer, acceptor wire.Hello, peer int) error {
	if name, a, b := dialer.Difference(acceptor.Settings); name != "" {
		return newFault(peer, failure.OtherSetting.With(dialer.From, name, fmt.Sprint(a), acceptor.From, fmt.Sprint(b)))
	}
	if dialer.To != acceptor.From {
		return newFault(dialer.To, failure.OtherRank.With(dialer.From, dialer.To, acceptor.From))
	}
	return nil
}

// commit says that this side keeps the connection. The acceptor uses none without the dialer's commit, so an attempt
// that the dialer gave up on is never mistaken for the one that it kept.
func commit(conn net.Conn) error {
	_, err := conn.Write([]byte{accepted})
	return err
}

// conclude commits to a link, and waits until the acceptor has it. To give up in between would leave the acceptor with
// a dead link, so this wait has no deadline of its own.
func conclude(conn net.Conn) error {
	_ = conn.SetDeadline(time.Time{})
	if err := commit(conn); err != nil {
		return err
	}
	return awaitCommit(conn)
}

func awaitCommit(conn net.Conn) error {
	var word [1]byte
	if _, err := io.ReadFull(conn, word[:]); err != nil {
		return err
	}
	if word[0] != accepted {
		return errWithdrawn
	}
	return nil
}
