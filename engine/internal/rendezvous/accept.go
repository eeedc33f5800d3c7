package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// accept is the acceptor's side of a connection whose hello has come. It reports whether the connection stays open.
func (m *Meeting) accept(conn net.Conn, theirs wire.Hello, received []byte, onProof func()) (kept bool) {
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok && !covers(m.claim.Address.IP, local.IP) {
		return false // the socket is shared with a group that listens more widely
	}
	stop := context.AfterFunc(m.life, func() { _ = conn.Close() })
	defer stop()
	err := m.challenge(conn, theirs, received, onProof)
	local, isLocal := conn.(*net.UnixConn)
	switch {
	case err != nil:
	case isLocal && theirs.Purpose == wire.Control:
		err = errors.New("it asked for a control connection on the socket for shared memory")
	case isLocal:
		err = m.acceptMemory(local, theirs)
	default:
		kept, err = m.acceptTCP(conn.(*net.TCPConn), theirs)
	}
	if fault, ok := errors.AsType[*Fault](err); ok {
		m.OnFault(fault)
	} else if err != nil && (theirs.Group != m.claim.ID || err == errWrongToken) {
		// Only a member knows the id. It hangs up in mid-handshake if it closes its group just then.
		m.turnAway(conn, err)
	}
	return kept
}

func (m *Meeting) acceptTCP(conn *net.TCPConn, theirs wire.Hello) (kept bool, err error) {
	if err := awaitCommit(conn); err != nil {
		return false, err
	}
	m.keepAlive(conn)
	if theirs.Purpose == wire.Control {
		err := m.OnControl(theirs.From, judge.Previous, conn, theirs.Heartbeat)
		m.arrive(theirs.From, wire.Control)
		return err == nil, err
	}
	way := !directionOf(theirs.Purpose)
	l, err := link.NewTCP(conn, way, m.remote(conn, theirs, link.Incoming))
	if err != nil {
		return false, m.ownFault(err)
	}
	return false, m.deliver(conn, theirs, l)
}

// deliver adds an accepted link to its table, and only then lets the dialer use it. So a peer that is gone, and has no
// link here, sent nothing.
func (m *Meeting) deliver(conn net.Conn, theirs wire.Hello, l link.Link) error {
	switch {
	case m.Links[theirs.Purpose].Add(theirs.From, !directionOf(theirs.Purpose), l):
	case m.groups.Load() == nil:
		return &Fault{theirs.From, fmt.Sprintf("two processes connected to rank %d as rank %d", m.Rank, theirs.From)}
	default:
		return m.linkFault(theirs.From)
	}
	_ = commit(conn) // if this fails, so does the link
	m.arrive(theirs.From, theirs.Purpose)
	return nil
}

// cannotAccept ends set-up. Later it only warns, since the connection may be a stranger's.
func (m *Meeting) cannotAccept(err error) {
	if m.groups.Load() == nil {
		m.OnFault(m.ownFault(err))
	} else {
		m.refuse("its listener", Explain(err).Error())
	}
}

// turnAway logs a failed handshake.
func (m *Meeting) turnAway(conn net.Conn, err error) {
	if errors.Is(err, wire.ErrIncompatible) {
		// Answer anyway, so that the other side can name the difference too; and let it read that before the close.
		ours := m.hello(conn, link.Incoming, 0, wire.Control)
		_, _ = conn.Write(ours.Encode())
		_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		_, _ = io.CopyN(io.Discard, conn, 2*wire.HelloSize)
	}
	if !errors.Is(err, net.ErrClosed) && err != errWithdrawn {
		m.refuse(conn.RemoteAddr().String(), describe(err))
	}
}

// maxRefusals bounds the distinct refusals that are logged and quoted.
const maxRefusals = 8

type refusal struct{ from, reason string }

func (m *Meeting) refuse(from, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, earlier := range m.refusals {
		if earlier.reason == reason {
			return
		}
	}
	if len(m.refusals) < maxRefusals && !m.closed {
		m.refusals = append(m.refusals, refusal{from, reason})
		m.Log.Warn(fmt.Sprintf("rank %d refused a connection from %s: %s", m.Rank, from, reason))
	}
}

func (m *Meeting) quoteRefusals() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var quoted strings.Builder
	for _, r := range m.refusals {
		fmt.Fprintf(&quoted, "; rank %d refused %s: %s", m.Rank, r.from, r.reason)
	}
	return quoted.String()
}

// describe says why a handshake failed, without the port numbers that would make each attempt look different.
func describe(err error) string {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "it closed the connection during the handshake"
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return "it did not answer"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	return err.Error()
}
