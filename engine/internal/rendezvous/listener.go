package rendezvous

import (
	"errors"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/wire"
)

// maxPending bounds the connections that have yet to prove themselves. One more displaces the oldest, so that a crowd
// of silent connections cannot keep a real peer out.
const maxPending = 128

// listener accepts connections on one socket, and passes each to the endpoint that its hello is for.
type listener struct {
	socket net.Listener
	// route finds the endpoint for a hello, or says that there will be none. Nil stands for a hello that is missing or unreadable.
	route   func(hello *wire.Hello) (_ *Endpoint, isAbsent bool)
	opening sync.Once
	tasks   sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	pending []net.Conn // oldest first
}

func (l *listener) open() { l.opening.Do(func() { l.tasks.Go(l.accept) }) }

func (l *listener) accept() {
	for pause := time.Millisecond; ; {
		conn, err := l.socket.Accept()
		switch {
		case err == nil:
			l.admit(network.Accepted(conn))
			pause = time.Millisecond
			continue
		case errors.Is(err, net.ErrClosed):
			return
		case exhausted(err) && !l.displace(1):
			if e, _ := l.route(nil); e != nil {
				e.run(func() { e.cannotAccept(err) })
			}
		}
		time.Sleep(pause)
		pause = min(2*pause, 20*time.Millisecond)
	}
}

// displace closes the oldest pending connection, if at least so many are pending.
func (l *listener) displace(atLeast int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) < atLeast {
		return false
	}
	_ = l.pending[0].Close()
	l.pending = slices.Delete(l.pending, 0, 1)
	return true
}

// settle takes a connection off the pending list. A peer that holds the token would take displacement for a death.
func (l *listener) settle(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = slices.DeleteFunc(l.pending, func(other net.Conn) bool { return other == conn })
}

func (l *listener) admit(conn net.Conn) {
	l.displace(maxPending)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		_ = conn.Close()
		return
	}
	l.pending = append(l.pending, conn)
	l.tasks.Go(func() {
		if !l.pass(conn) {
			_ = conn.Close()
		}
		l.settle(conn)
	})
}

// pass hands a connection to its endpoint, and reports whether that kept it. One whose endpoint is yet to come is closed without
// a word, and its dialer tries again.
func (l *listener) pass(conn net.Conn) (kept bool) {
	_ = conn.SetDeadline(time.Now().Add(handshakeWithin))
	hello, raw, err := wire.ReadHello(conn)
	if err != nil {
		if e, _ := l.route(nil); e != nil {
			e.run(func() { e.turnAway(conn, err) })
		}
	} else if e, isAbsent := l.route(&hello); e != nil {
		e.run(func() { kept = e.accept(conn, hello, raw, func() { l.settle(conn) }) })
	} else if isAbsent {
		_, _ = conn.Write((&wire.Hello{Settings: wire.Settings{World: 1}, Purpose: wire.Absent, Heartbeat: 1}).Encode())
	}
	return kept
}

func (l *listener) descriptors() (fds []int) {
	if raw, err := l.socket.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
	}
	return fds
}

// close stops listening, and closes the pending connections. The tasks then end.
func (l *listener) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	_ = l.socket.Close()
	for _, conn := range l.pending {
		_ = conn.Close()
	}
}
