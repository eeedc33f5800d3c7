package watch

import (
	"bufio"
	"errors"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/wire"
)

const (
	// linger is how long a rank that leaves waits for its neighbours to hang up too. To close sooner, with a
	// heartbeat unread, would reset the connection and could destroy its last notice.
	linger = 50 * time.Millisecond
	// maxBacklog bounds what is kept for a neighbour that has stopped reading.
	maxBacklog = 1 << 20
)

// connection is the control connection to a neighbour.
type connection struct {
	tcp     *net.TCPConn
	raw     syscall.RawConn
	backlog []byte // guarded by Watch.mu
}

// Attach takes over the control connection to a neighbour.
func (w *Watch) Attach(rank int, side judge.Side, conn *net.TCPConn, heartbeat time.Duration) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	w.feed(func(at judge.Moment) {
		id := w.machine.Attach(at, rank, side, heartbeat)
		w.connections[id] = &connection{tcp: conn, raw: raw}
		w.spawn(func() { w.readMessages(id, conn) })
	})
	return nil
}

// Descriptors lists the control sockets.
func (w *Watch) Descriptors() (fds []int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.connections {
		_ = c.raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
	}
	return fds
}

func (w *Watch) readMessages(id judge.Conn, conn *net.TCPConn) {
	defer func() { _ = conn.Close() }()
	reader := bufio.NewReader(conn)
	for {
		message, err := wire.ReadMessage(reader)
		if err != nil {
			w.feed(func(at judge.Moment) { w.machine.Disconnected(at, id, err) })
			return
		}
		w.feed(func(at judge.Moment) { w.machine.Receive(at, id, message) })
	}
}

// send never blocks. It ignores errors, since only the reader can tell whether a last notice came before the end.
func (c *connection) send(message []byte) {
	if len(c.backlog) < maxBacklog {
		c.backlog = append(c.backlog, message...)
	}
	_ = c.raw.Control(func(fd uintptr) {
		if sent, err := unix.SendmsgN(int(fd), c.backlog, nil, nil, unix.MSG_NOSIGNAL); err == nil {
			c.backlog = append(c.backlog[:0], c.backlog[sent:]...)
		}
	})
}

func (c *connection) hangUp() {
	_ = c.tcp.CloseWrite()
	_ = c.tcp.SetReadDeadline(time.Now().Add(linger))
}
