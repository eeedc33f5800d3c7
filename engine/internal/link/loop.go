package link

import "golang.org/x/sys/unix"

// loop is a queue whose two ends have one user, so there is never anything to wait for.
type loop struct{ queue }

// NewLoop returns both ends of a link from a rank to itself.
func NewLoop() (out, in Link) {
	memory := make([]byte, controlSize+2*burst)
	return &loop{newQueue(memory, Outgoing)}, &loop{newQueue(memory, Incoming)}
}

func (l *loop) Move(head, body []byte) (int, error) { return l.move(head, body) }
func (*loop) Park() (unix.PollFd, bool)             { return unix.PollFd{Fd: -1}, false }
func (*loop) Unpark(bool)                           {}
func (*loop) Remote() *Remote                       { return nil }
func (*loop) Descriptors() []int                    { return nil }
func (*loop) Close()                                {}
