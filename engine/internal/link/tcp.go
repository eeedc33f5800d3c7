package link

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// On a one-way socket, no data carries the acknowledgements back, so the kernel sends a bare one for each small
// frame. That costs nearly as much as the frame did, so they are batched. Between hosts, the frames that await one
// must fit in the sender's first congestion window.
const (
	smallFrame       = 32 << 10
	smallRemoteFrame = 3 << 10
	framesPerAck     = 4
)

// readAhead is how much a read of a header alone takes in beyond it, which spares a small payload a second read.
const readAhead = 8 << 10

// maxMove bounds one system call. macOS refuses one of 2 GiB or more.
const maxMove = 1 << 30

// tcp is a link within a host.
type tcp struct {
	socket
	direction     Direction
	message       message
	buffer, ahead []byte // ahead is the part of buffer that has been read, and not yet passed on
	acks          acks
}

// NewTCP makes a link of a connection's socket. The caller still closes the connection.
func NewTCP(conn *net.TCPConn, direction Direction) (Link, error) {
	s, err := detach(conn)
	if err != nil {
		return nil, err
	}
	return &tcp{socket: s, direction: direction}, nil
}

func (t *tcp) Remote() *Remote { return nil }

func (t *tcp) Move(head, body []byte) (int, error) {
	if len(t.ahead) > 0 {
		n := copy(head, t.ahead)
		n += copy(body, t.ahead[n:])
		t.ahead = t.ahead[n:]
		return n, nil
	}
	readsAhead := t.direction == Incoming && len(body) == 0
	if readsAhead {
		if t.buffer == nil {
			t.buffer = make([]byte, readAhead)
		}
		body = t.buffer
	}
	n, err := t.message.move(int(t.socket), t.direction, head, body[:min(len(body), maxMove)])
	switch {
	case wouldBlock(err):
		return 0, nil
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	if t.direction == Incoming && len(head) > 0 && (n < smallRemoteFrame || len(body) < smallFrame) {
		t.acks.count(t.socket)
	}
	if readsAhead && n > len(head) {
		n, t.ahead = len(head), body[:n-len(head)]
	}
	return n, nil
}

// acks counts the small frames that have been read since the last acknowledgement that this end asked for.
type acks int

func (a *acks) count(s socket) {
	if *a++; *a == framesPerAck {
		a.flush(s)
	}
}

// flush comes before a sleep too, since the sender's congestion window may be waiting for it.
func (a *acks) flush(s socket) {
	if *a > 0 {
		*a = 0
		acknowledgeThenDelay(int(s))
	}
}

func (t *tcp) Park() (unix.PollFd, bool) {
	if t.direction == Outgoing {
		return unix.PollFd{Fd: int32(t.socket), Events: unix.POLLOUT}, false
	}
	t.acks.flush(t.socket)
	return unix.PollFd{Fd: int32(t.socket), Events: unix.POLLIN}, len(t.ahead) > 0
}

func (t *tcp) Unpark(bool) {}
