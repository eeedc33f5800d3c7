package link

import (
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// socket is a non-blocking descriptor that Go's network poller knows nothing of.
type socket int

// detach copies a connection's descriptor. The caller closes the connection.
func detach(conn syscall.Conn) (socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	var dupErr error
	if err := raw.Control(func(own uintptr) { fd, dupErr = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return 0, err
	}
	if dupErr != nil {
		return 0, fmt.Errorf("duplicating a socket: %w", dupErr)
	}
	return socket(fd), nil
}

func (s socket) Descriptors() []int { return []int{int(s)} }

// Close shuts the socket down first, so that the peer sees the end even if a forked child holds a copy.
func (s socket) Close() {
	_ = unix.Shutdown(int(s), unix.SHUT_RDWR)
	_ = unix.Close(int(s))
}

func wouldBlock(err error) bool { return err == unix.EAGAIN || err == unix.EINTR }

func withDescriptor(conn syscall.Conn, use func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// HostAnswers reports whether the other end's host has lately acknowledged what was sent. A frozen process's host does.
func HostAnswers(conn syscall.Conn, within time.Duration) (answers bool) {
	withDescriptor(conn, func(fd int) { answers = acknowledges(fd, within) })
	return answers
}

// hungUp reports whether a socket that only sends has been reset or closed. Nothing else makes it readable.
func (s socket) hungUp() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s), Events: unix.POLLIN}}, 0)
	return n > 0
}
