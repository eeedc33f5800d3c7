package rendezvous

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// maxPending bounds the connections in mid-handshake. One more displaces the oldest, so that a crowd of silent
// connections cannot keep a real peer out.
const maxPending = 128

func (m *Meeting) serve(listener net.Listener) {
	m.listeners = append(m.listeners, listener)
	m.spawn(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				m.admit(conn)
			case errors.Is(err, net.ErrClosed):
				return
			case exhausted(err) && !m.displace(1):
				m.OnFault(m.ownFault(err))
				return
			default:
				time.Sleep(time.Millisecond)
			}
		}
	})
}

// displace closes the oldest connection that has yet to prove itself, if at least so many are pending.
func (m *Meeting) displace(atLeast int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	oldest := slices.IndexFunc(m.pending, func(conn net.Conn) bool { return !m.proven[conn] })
	if len(m.pending) < atLeast || oldest < 0 {
		return false
	}
	_ = m.pending[oldest].Close()
	m.pending = slices.Delete(m.pending, oldest, oldest+1)
	return true
}

// protect keeps a peer that holds the token from being displaced, which it would take for this rank's death.
func (m *Meeting) protect(conn net.Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.proven[conn] = true
}

func (m *Meeting) admit(conn net.Conn) {
	m.displace(maxPending)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		_ = conn.Close()
		return
	}
	m.pending = append(m.pending, conn)
	m.spawn(func() {
		err := m.greet(conn)
		if err == nil {
			return
		}
		m.settle(conn)
		_ = conn.Close()
		if fault, ok := errors.AsType[*Fault](err); ok {
			m.OnFault(fault)
		} else if !errors.Is(err, net.ErrClosed) && err != errWithdrawn {
			m.refuse(conn.RemoteAddr(), describe(err))
		}
	})
}

// settle takes a connection off the pending list, and reports whether it is still open.
func (m *Meeting) settle(conn net.Conn) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.Index(m.pending, conn)
	if i >= 0 {
		m.pending = slices.Delete(m.pending, i, i+1)
	}
	return i >= 0 && !m.closed
}

func (m *Meeting) greet(conn net.Conn) error {
	_ = conn.SetDeadline(time.Now().Add(handshakeWithin))
	theirs, err := m.challenge(conn)
	if err != nil {
		return err
	}
	local, isLocal := conn.(*net.UnixConn)
	if isLocal != (theirs.Purpose == wire.Shared) {
		return errors.New("it asked for one transport on the socket of the other")
	}
	if isLocal {
		return m.acceptMemory(local, theirs.From)
	}
	if err := awaitCommit(conn); err != nil {
		return err
	}
	if !m.settle(conn) {
		return net.ErrClosed
	}
	connection, err := m.adopt(conn.(*net.TCPConn), theirs, link.Incoming)
	if err != nil {
		return err
	}
	return m.deliver(theirs.From, theirs.Purpose, connection)
}

func (m *Meeting) deliver(peer int, purpose wire.Purpose, connection Connection) error {
	select {
	case m.mailbox(peer, purpose) <- connection:
		return nil
	default:
		connection.close()
		return &Fault{peer, fmt.Sprintf("two processes connected to rank %d as rank %d", m.Rank, peer)}
	}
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
