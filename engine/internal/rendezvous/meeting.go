// Package rendezvous turns addresses and a token into authenticated links, at set-up or on demand.
package rendezvous

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// Config describes the rank that is joining.
type Config struct {
	Rank      int
	Addresses []string
	Roster    judge.Roster // the addresses as errors show them
	Token     []byte
	Settings  wire.Settings
	Heartbeat time.Duration
	Log       *slog.Logger

	GroupIDs []wire.GroupID // every rank's, if they are known before set-up

	Links     map[wire.Purpose]*link.Table // where new links go
	OnControl func(peer int, side judge.Side, conn *net.TCPConn, heartbeat time.Duration) error
	OnFault   func(*Fault) // told of faults that the listener meets
}

// Fault is a failure to connect, with the rank to look at.
type Fault struct {
	Peer int
	Text string
}

func (f *Fault) Error() string { return f.Text }

// Meeting accepts and dials a rank's connections until it is closed.
type Meeting struct {
	Config
	claim     *Claim
	localDoor *door    // or nil
	local     [16]byte // names it
	onHost    int      // how many ranks seem to share this host
	groups    atomic.Pointer[[]wire.GroupID]
	life      context.Context // ends at Close
	end       context.CancelFunc
	tasks     sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	arrivals map[arrival]chan struct{} // each is closed once its connection has come
	refusals []refusal
}

type arrival struct {
	peer    int
	purpose wire.Purpose
}

// Open starts accepting on a claim, which it takes over.
func Open(claim *Claim, config Config) *Meeting {
	m := &Meeting{Config: config, claim: claim, onHost: OnHost(config.Addresses, config.Rank), arrivals: map[arrival]chan struct{}{}}
	m.life, m.end = context.WithCancel(context.Background())
	if m.GroupIDs != nil {
		m.groups.Store(&m.GroupIDs)
	}
	if !m.Settings.TCPOnly {
		m.listenLocally()
	}
	claim.serve(m)
	return m
}

// GroupID is what peers must put in their hellos to this rank, once set-up has told them.
func (m *Meeting) GroupID() wire.GroupID { return m.claim.ID }

// SharePort claims this group's port for one whose ranks will know each other's ids. It is nil once the meeting is closed.
func (m *Meeting) SharePort() *Claim { return m.claim.share() }

// SetGroupIDs takes every rank's GroupID. The ring has formed, so another group may now share this one's port.
func (m *Meeting) SetGroupIDs(ids []wire.GroupID) {
	m.groups.Store(&ids)
	m.claim.markFormed()
}

// Go runs a task in the background, with a context that Close ends.
func (m *Meeting) Go(task func(context.Context)) {
	if m.enter() {
		go func() {
			defer m.leave()
			task(m.life)
		}()
	}
}

// run runs a task that Close waits for, unless the meeting is closed.
func (m *Meeting) run(task func()) {
	if m.enter() {
		defer m.leave()
		task()
	}
}

func (m *Meeting) enter() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.tasks.Add(1)
	}
	return !m.closed
}

// leave is deferred. It turns a panic into a fault.
func (m *Meeting) leave() {
	if p := recover(); p != nil {
		m.OnFault(&Fault{m.Rank, fmt.Sprintf("internal error on rank %d: %v", m.Rank, p)})
	}
	m.tasks.Done()
}

// arrivalOf is called with mu held.
func (m *Meeting) arrivalOf(peer int, purpose wire.Purpose) chan struct{} {
	key := arrival{peer, purpose}
	if m.arrivals[key] == nil {
		m.arrivals[key] = make(chan struct{})
	}
	return m.arrivals[key]
}

func (m *Meeting) arrive(peer int, purpose wire.Purpose) {
	m.mu.Lock()
	defer m.mu.Unlock()
	select {
	case <-m.arrivalOf(peer, purpose):
	default:
		close(m.arrivalOf(peer, purpose))
	}
}

// Await waits for a peer to dial in. Its error is a *Fault.
func (m *Meeting) Await(ctx context.Context, peer int, purpose wire.Purpose) error {
	m.mu.Lock()
	arrived := m.arrivalOf(peer, purpose)
	m.mu.Unlock()
	select {
	case <-arrived:
		return nil
	case <-ctx.Done():
		return &Fault{peer, fmt.Sprintf("%s did not connect to %s within connect_timeout; check that it "+
			"has called connect, and can reach that address%s%s",
			m.Roster.Name(peer), m.Roster.Name(m.Rank), m.loopbackHint(m.Rank), m.quoteRefusals())}
	}
}

func (m *Meeting) loopbackHint(rank int) string {
	if !isLoopback(m.Addresses[rank]) {
		return ""
	}
	return fmt.Sprintf("; rank %d advertises a loopback address, so if it is on another host, set interface= or "+
		"bind it to an address that its peers can reach", rank)
}

// Descriptors lists the listening sockets.
func (m *Meeting) Descriptors() (fds []int) {
	m.run(func() {
		if fds = m.claim.Descriptors(); m.localDoor != nil {
			fds = append(fds, m.localDoor.descriptors()...)
		}
	})
	return fds
}

// Close stops listening and dialling, and returns once no handshake is left. It may be called again.
func (m *Meeting) Close() {
	m.mu.Lock()
	wasClosed := m.closed
	m.closed = true
	m.mu.Unlock()
	if wasClosed {
		return
	}
	m.end()
	m.claim.Close()
	if m.localDoor != nil {
		m.localDoor.close()
		m.localDoor.tasks.Wait()
	}
	m.tasks.Wait()
}

// keepAlive readies a connection for a long life. The probes keep middleboxes from forgetting a link that is idle
// between calls. They are patient, since to detect failures is the heartbeats' job.
func (m *Meeting) keepAlive(conn *net.TCPConn) {
	every := min(max(m.Heartbeat/4, time.Second), 15*time.Second)
	_ = conn.SetDeadline(time.Time{})
	_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: every, Interval: every, Count: 127})
}

func (m *Meeting) ownFault(err error) *Fault {
	return &Fault{m.Rank, fmt.Sprintf("%s cannot open a connection: %v", m.Roster.Name(m.Rank), Explain(err))}
}

func (m *Meeting) linkFault(peer int) *Fault {
	return &Fault{wire.Nobody, fmt.Sprintf("the connection between rank %d and %s was damaged or cut while it was being "+
		"made; check the network, and any forwarder between them", m.Rank, m.Roster.Name(peer))}
}

// directionOf says which end of a link its dialer has.
func directionOf(purpose wire.Purpose) link.Direction { return purpose != wire.MessagesBack }
