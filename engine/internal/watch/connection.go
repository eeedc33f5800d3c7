package watch

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/seal"
	"silvic-net/engine/internal/wire"
)

const (
	// linger is how long a rank that leaves waits for its neighbours to hang up too. To close sooner, with a
	// heartbeat unread, would reset the connection and could destroy its last notice.
	linger = 50 * time.Millisecond
	// maxBacklog bounds what is kept for a neighbour that has stopped reading.
	maxBacklog = 1 << 20
)

// Control is a control connection whose handshake is over.
type Control struct {
	Rank      int
	Side      judge.Side
	Conn      *net.TCPConn
	Heartbeat time.Duration // that rank's timeout
	Tunnelled bool          // the socket ends at a forwarder, whose host is not that rank's
	Out, In   seal.Secret   // for each way, or nil
}

type connection struct {
	Control
	raw syscall.RawConn

	// Watch.mu guards these.
	backlog []byte
	cipher  *seal.Cipher
	sent    uint64
}

// Attach takes over a control connection.
func (w *Watch) Attach(control Control) error {
	raw, err := control.Conn.SyscallConn()
	if err != nil {
		return errors.Join(err, control.Conn.Close())
	}
	c := &connection{Control: control, raw: raw, cipher: control.Out.Cipher()}
	w.feed(func(at judge.Moment) {
		id := w.machine.Attach(at, c.Rank, c.Side, c.Heartbeat)
		w.connections[id] = c
		w.spawn(func() { w.readMessages(id, c) })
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

// hostAnswers is called with mu held.
func (w *Watch) hostAnswers(id judge.Conn, within time.Duration) bool {
	c := w.connections[id]
	return c != nil && !c.Tunnelled && link.HostAnswers(c.Conn, within)
}

func (w *Watch) readMessages(id judge.Conn, c *connection) {
	defer func() { _ = c.Conn.Close() }()
	reader, cipher := bufio.NewReader(c.Conn), c.In.Cipher()
	for number := uint64(0); ; number++ {
		message, err := wire.ReadMessage(reader)
		if c.In != nil && (err == nil || errors.Is(err, wire.ErrMalformed)) {
			message, err = open(cipher, message, number)
		}
		if err != nil {
			w.feed(func(at judge.Moment) {
				delete(w.connections, id)
				w.machine.Disconnected(at, id, err)
			})
			return
		}
		w.feed(func(at judge.Moment) { w.machine.Receive(at, id, message) })
	}
}

func open(cipher *seal.Cipher, message wire.Message, number uint64) (wire.Message, error) {
	sealed, _ := message.(wire.Sealed)
	if !cipher.Open(sealed, sealed, number, nil) {
		return nil, wire.ErrDamaged
	}
	inner, err := wire.ReadMessage(bytes.NewReader(sealed[:len(sealed)-seal.Overhead]))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = wire.ErrMalformed
	}
	return inner, err
}

// send never blocks. It ignores errors, since only the reader can tell whether a last notice came before the end.
func (c *connection) send(message wire.Message) {
	if len(c.backlog) < maxBacklog {
		if c.Out != nil {
			message = wire.Sealed(c.cipher.Seal(nil, message.Encode(), c.sent, nil))
		}
		c.backlog, c.sent = append(c.backlog, message.Encode()...), c.sent+1
	}
	_ = c.raw.Control(func(fd uintptr) {
		if sent, err := unix.SendmsgN(int(fd), c.backlog, nil, nil, unix.MSG_NOSIGNAL); err == nil {
			c.backlog = append(c.backlog[:0], c.backlog[sent:]...)
		}
	})
}

func (c *connection) hangUp() {
	_ = c.Conn.CloseWrite()
	_ = c.Conn.SetReadDeadline(time.Now().Add(linger))
}
