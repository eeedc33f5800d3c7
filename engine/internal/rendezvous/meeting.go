// Package rendezvous turns addresses and a token into authenticated connections.
package rendezvous

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// Config describes the rank that is joining.
type Config struct {
	Rank      int
	Roster    watch.Roster
	Token     []byte
	Settings  wire.Settings
	Heartbeat time.Duration
	Log       *slog.Logger
	OnFault   func(*Fault) // told of faults that the listener meets
}

// Fault is a failure of set-up, with the rank to look at.
type Fault struct {
	Peer int
	Text string
}

func (f *Fault) Error() string { return f.Text }

// Connection is the outcome of a handshake: a link for data, or a socket for control.
type Connection struct {
	Link      link.Link
	Control   *net.TCPConn
	Heartbeat time.Duration // the peer's heartbeat timeout
}

func (c Connection) close() {
	if c.Link != nil {
		c.Link.Close()
	}
	if c.Control != nil {
		_ = c.Control.Close()
	}
}

// Meeting accepts and dials a rank's connections until it is closed.
type Meeting struct {
	Config
	listeners []net.Listener
	local     [16]byte // names the local socket, if there is one
	tasks     sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	pending  []net.Conn // in mid-handshake, oldest first
	proven   map[net.Conn]bool
	arrivals map[arrival]chan Connection
	refusals []refusal
}

type arrival struct {
	peer    int
	purpose wire.Purpose
}

// Open starts accepting on the listener, which it takes over.
func Open(listener net.Listener, config Config) *Meeting {
	m := &Meeting{Config: config, proven: map[net.Conn]bool{}, arrivals: map[arrival]chan Connection{}}
	if !m.Settings.TCPOnly && m.Settings.World > 1 {
		m.listenLocally()
	}
	m.serve(listener)
	return m
}

func (m *Meeting) spawn(task func()) {
	m.tasks.Go(func() {
		defer func() {
			if p := recover(); p != nil {
				m.OnFault(&Fault{m.Rank, fmt.Sprintf("internal error on rank %d: %v", m.Rank, p)})
			}
		}()
		task()
	})
}

func (m *Meeting) mailbox(peer int, purpose wire.Purpose) chan Connection {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := arrival{peer, purpose}
	if m.arrivals[key] == nil {
		m.arrivals[key] = make(chan Connection, 1)
	}
	return m.arrivals[key]
}

// Await waits for a peer to dial in. Its error is a *Fault.
func (m *Meeting) Await(ctx context.Context, peer int, purpose wire.Purpose) (Connection, error) {
	select {
	case connection := <-m.mailbox(peer, purpose):
		return connection, nil
	case <-ctx.Done():
		return Connection{}, &Fault{peer, fmt.Sprintf("%s did not connect to %s within connect_timeout; check that it "+
			"has called connect, and can reach that address%s%s",
			m.Roster.Name(peer), m.Roster.Name(m.Rank), m.loopbackHint(m.Rank), m.quoteRefusals())}
	}
}

func (m *Meeting) loopbackHint(rank int) string {
	if !isLoopback(m.Roster[rank]) {
		return ""
	}
	return fmt.Sprintf("; rank %d advertises a loopback address, so if it is on another host, set interface= or "+
		"bind it to an address that its peers can reach", rank)
}

// maxRefusals bounds the distinct refusals that are logged and quoted.
const maxRefusals = 8

type refusal struct{ from, reason string }

func (m *Meeting) refuse(from net.Addr, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, earlier := range m.refusals {
		if earlier.reason == reason {
			return
		}
	}
	if len(m.refusals) < maxRefusals && !m.closed {
		m.refusals = append(m.refusals, refusal{from.String(), reason})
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

// Close stops listening, and closes every connection that nobody claimed.
func (m *Meeting) Close() {
	m.mu.Lock()
	m.closed = true
	for _, listener := range m.listeners {
		_ = listener.Close()
	}
	for _, conn := range m.pending {
		_ = conn.Close()
	}
	m.mu.Unlock()
	m.tasks.Wait()
	for _, mailbox := range m.arrivals {
		if len(mailbox) > 0 {
			(<-mailbox).close()
		}
	}
}

// keepAlive keeps middleboxes from forgetting a link that is idle between calls. It is patient, since to detect
// failures is the heartbeats' job.
func (m *Meeting) keepAlive() net.KeepAliveConfig {
	every := min(max(m.Heartbeat/4, time.Second), 15*time.Second)
	return net.KeepAliveConfig{Enable: true, Idle: every, Interval: every, Count: 127}
}

// adopt turns a committed TCP connection into what its purpose calls for.
func (m *Meeting) adopt(conn *net.TCPConn, theirs wire.Hello, direction link.Direction) (Connection, error) {
	_ = conn.SetDeadline(time.Time{})
	_ = conn.SetKeepAliveConfig(m.keepAlive())
	if theirs.Purpose == wire.Control {
		return Connection{Control: conn, Heartbeat: theirs.Heartbeat}, nil
	}
	defer func() { _ = conn.Close() }()
	l, err := link.NewTCP(conn, direction)
	if err != nil {
		return Connection{}, m.ownFault(err)
	}
	return Connection{Link: l}, nil
}

func (m *Meeting) ownFault(err error) *Fault {
	return &Fault{m.Rank, fmt.Sprintf("%s cannot open a connection: %v", m.Roster.Name(m.Rank), Explain(err))}
}
