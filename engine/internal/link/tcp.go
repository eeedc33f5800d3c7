package link

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

type tcp struct {
	socket
	direction Direction
	message   message
}

// NewTCP makes a link of a connection's socket. The caller still closes the connection.
func NewTCP(conn *net.TCPConn, direction Direction) (Link, error) {
	if err := conn.SetNoDelay(true); err != nil {
		return nil, err
	}
	s, err := detach(conn)
	if err != nil {
		return nil, err
	}
	return &tcp{socket: s, direction: direction}, nil
}

func (t *tcp) Move(head, body []byte) (int, error) {
	n, err := t.message.move(int(t.socket), t.direction, head, body)
	switch {
	case wouldBlock(err):
		return 0, nil
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (t *tcp) Park() (unix.PollFd, bool) {
	if t.direction == Outgoing {
		return unix.PollFd{Fd: int32(t.socket), Events: unix.POLLOUT}, false
	}
	return unix.PollFd{Fd: int32(t.socket), Events: unix.POLLIN}, false
}

func (t *tcp) Unpark() {}
