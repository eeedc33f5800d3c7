package watch

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/wire"
)

const (
	beatsPerTimeout = 8
	minInterval     = 5 * time.Millisecond
	maxInterval     = 250 * time.Millisecond
	// linger is how long a rank that leaves waits for its neighbours to hang up too. To close sooner, with a
	// heartbeat unread, would reset the connection and could destroy its last notice.
	linger = 50 * time.Millisecond
	// maxBacklog bounds what is kept for a neighbour that has stopped reading.
	maxBacklog = 1 << 20
)

// neighbour is a control connection. Watch.mu guards its fields.
type neighbour struct {
	rank      int
	conn      *net.TCPConn
	raw       syscall.RawConn
	heartbeat time.Duration // how long it lets this rank be silent
	heard     time.Duration // when it last spoke, by the clock
	backlog   []byte
	gone      bool
}

// Attach takes over the control connection to a neighbour.
func (w *Watch) Attach(rank int, conn *net.TCPConn, heartbeat time.Duration) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	n := &neighbour{rank: rank, conn: conn, raw: raw, heartbeat: heartbeat, heard: w.Now()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.neighbours = append(w.neighbours, n)
	for _, notice := range w.notices {
		n.send(notice.Encode())
	}
	w.spawn(func() { w.listen(n) })
	signal(w.retime)
	return nil
}

// Descriptors lists the control sockets.
func (w *Watch) Descriptors() (fds []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, n := range w.neighbours {
		_ = n.raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
	}
	return fds
}

// send never blocks. It ignores errors, since only the reader can tell whether a last notice came before the end.
func (n *neighbour) send(message []byte) {
	if len(n.backlog) < maxBacklog {
		n.backlog = append(n.backlog, message...)
	}
	_ = n.raw.Control(func(fd uintptr) {
		if sent, err := unix.SendmsgN(int(fd), n.backlog, nil, nil, unix.MSG_NOSIGNAL); err == nil {
			n.backlog = append(n.backlog[:0], n.backlog[sent:]...)
		}
	})
}

func (n *neighbour) hangUp() {
	_ = n.conn.CloseWrite()
	_ = n.conn.SetReadDeadline(time.Now().Add(linger))
}

func (w *Watch) broadcast(message wire.Message, except *neighbour) {
	encoded := message.Encode()
	for _, n := range w.neighbours {
		if n != except && !n.gone {
			n.send(encoded)
		}
	}
}

func (w *Watch) listen(n *neighbour) {
	defer func() { _ = n.conn.Close() }()
	reader := bufio.NewReader(n.conn)
	for {
		message, err := wire.ReadMessage(reader)
		if err != nil {
			w.lose(n, err)
			return
		}
		w.hear(n, message)
	}
}

func (w *Watch) hear(n *neighbour, message wire.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n.heard = w.Now()
	switch m := message.(type) {
	case wire.Notice:
		w.spread(m, n)
	case wire.Status:
		w.record(m, n)
	}
}

// lose handles the end of a control connection. That may only mean that the neighbour finished its work and exited,
// so the notice spares the turn that this rank last started.
func (w *Watch) lose(n *neighbour, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n.gone = true
	notice := wire.Notice{Cause: wire.PeerLost, Culprit: n.rank, Turn: w.status().Turn + 1}
	notice.Text = w.Roster.Name(n.rank) + " is gone: its process exited or was killed; look in its log, and for an out-of-memory kill"
	if errors.Is(err, wire.ErrMalformed) {
		notice.Text = fmt.Sprintf("%s sent a %v", w.Roster.Name(n.rank), err)
	}
	w.spread(notice, nil)
}

func (w *Watch) beat() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-w.stop:
			return
		case <-w.retime:
		case <-timer.C:
		}
		timer.Reset(w.beatOnce())
	}
}

// beatOnce sends heartbeats, looks for silence, and returns the time to the next beat.
func (w *Watch) beatOnce() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	shortest := w.Heartbeat
	for _, n := range w.neighbours {
		shortest = min(shortest, n.heartbeat)
	}
	interval := min(max(shortest/beatsPerTimeout, minInterval), maxInterval)
	w.clock.tick(interval)
	w.broadcast(wire.Heartbeat{}, nil)
	for _, n := range w.neighbours {
		if !n.gone && w.Now()-n.heard > w.Heartbeat {
			w.spread(wire.Notice{Cause: wire.PeerLost, Culprit: n.rank, Text: fmt.Sprintf(
				"%s has been silent for %s (heartbeat_timeout): %s", w.Roster.Name(n.rank), seconds(w.Heartbeat), silenceHint)}, nil)
		}
	}
	return interval
}
