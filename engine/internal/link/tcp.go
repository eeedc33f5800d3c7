package link

import (
	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/network"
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
	socket        network.Socket
	direction     Direction
	buffer, ahead []byte // ahead is the part of buffer that has been read, and not yet passed on
	acks          acks
}

// NewTCP makes a link of a socket, which it takes over.
func NewTCP(socket network.Socket, direction Direction) Link {
	return &tcp{socket: socket, direction: direction}
}

func (t *tcp) Descriptors() []int { return []int{t.socket.Descriptor()} }
func (t *tcp) Close()             { t.socket.Close() }
func (t *tcp) Remote() *Remote    { return nil }

func (t *tcp) Move(head, body []byte) (int, error) {
	if body = body[:min(len(body), maxMove)]; t.direction == Outgoing {
		return t.socket.Send(head, body)
	}
	if len(t.ahead) > 0 {
		n := copy(head, t.ahead)
		n += copy(body, t.ahead[n:])
		t.ahead = t.ahead[n:]
		return n, nil
	}
	readsAhead := len(body) == 0
	if readsAhead {
		if t.buffer == nil {
			t.buffer = make([]byte, readAhead)
		}
		body = t.buffer
	}
	n, err := t.socket.Receive(head, body)
	if n == 0 {
		return 0, err
	}
	if len(head) > 0 && (n < smallRemoteFrame || len(body) < smallFrame) {
		t.acks.count(t.socket)
	}
	if readsAhead && n > len(head) {
		n, t.ahead = len(head), body[:n-len(head)]
	}
	return n, nil
}

// acks counts the small frames that have been read since the last acknowledgement that this end asked for.
type acks int

func (a *acks) count(s network.Socket) {
	if *a++; *a == framesPerAck {
		a.flush(s)
	}
}

// flush comes before a sleep too, since the sender's congestion window may be waiting for it.
func (a *acks) flush(s network.Socket) {
	if *a > 0 {
		*a = 0
		s.Acknowledge()
	}
}

func (t *tcp) Park() (unix.PollFd, bool) {
	if t.direction == Outgoing {
		return unix.PollFd{Fd: int32(t.socket.Descriptor()), Events: unix.POLLOUT}, false
	}
	t.acks.flush(t.socket)
	return unix.PollFd{Fd: int32(t.socket.Descriptor()), Events: unix.POLLIN}, len(t.ahead) > 0
}

func (t *tcp) Unpark(bool) {}
