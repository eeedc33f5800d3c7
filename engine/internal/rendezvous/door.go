package rendezvous

import (
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"silvic-net/engine/internal/wire"
)

// maxPending bounds the connections that have yet to prove themselves. One more displaces the oldest, so that a crowd
// of silent connections cannot keep a real peer out.
const maxPending = 128

// door accepts connections on one listener, and passes each to the meeting that its hello is for.
type door struct {
	listener net.Listener
	route    func(hello *wire.Hello) *Meeting // nil stands for a hello that is missing or unreadable
	opening  sync.Once
	tasks    sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	pending []net.Conn // oldest first
}

func (d *door) open() { d.opening.Do(func() { d.tasks.Go(d.accept) }) }

func (d *door) accept() {
	for pause := time.Millisecond; ; {
		conn, err := d.listener.Accept()
		switch {
		case err == nil:
			d.admit(conn)
			pause = time.Millisecond
			continue
		case errors.Is(err, net.ErrClosed):
			return
		case exhausted(err) && !d.displace(1):
			if m := d.route(nil); m != nil {
				m.run(func() { m.cannotAccept(err) })
			}
		}
		time.Sleep(pause)
		pause = min(2*pause, 20*time.Millisecond)
	}
}

// displace closes the oldest pending connection, if at least so many are pending.
func (d *door) displace(atLeast int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.pending) < atLeast {
		return false
	}
	_ = d.pending[0].Close()
	d.pending = slices.Delete(d.pending, 0, 1)
	return true
}

// settle takes a connection off the pending list. A peer that holds the token would take displacement for a death.
func (d *door) settle(conn net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending = slices.DeleteFunc(d.pending, func(other net.Conn) bool { return other == conn })
}

func (d *door) admit(conn net.Conn) {
	d.displace(maxPending)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		_ = conn.Close()
		return
	}
	d.pending = append(d.pending, conn)
	d.tasks.Go(func() {
		if !d.pass(conn) {
			_ = conn.Close()
		}
		d.settle(conn)
	})
}

// pass hands a connection to its meeting, and reports whether that kept it. One that has no meeting is closed without
// a word, and its dialer tries again.
func (d *door) pass(conn net.Conn) (kept bool) {
	_ = conn.SetDeadline(time.Now().Add(handshakeWithin))
	hello, raw, err := wire.ReadHello(conn)
	if err != nil {
		if m := d.route(nil); m != nil {
			m.run(func() { m.turnAway(conn, err) })
		}
	} else if m := d.route(&hello); m != nil {
		m.run(func() { kept = m.accept(conn, hello, raw, func() { d.settle(conn) }) })
	}
	return kept
}

func (d *door) descriptors() (fds []int) {
	if raw, err := d.listener.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
	}
	return fds
}

// close stops listening, and closes the pending connections. The tasks then end.
func (d *door) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	_ = d.listener.Close()
	for _, conn := range d.pending {
		_ = conn.Close()
	}
}
