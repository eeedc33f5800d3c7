package link

import (
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// message is the memory for a vectored send or receive.
type message struct{ parts [2][]byte }

func (m *message) move(fd int, direction Direction, head, body []byte) (n int, err error) {
	m.parts = [2][]byte{head, body}
	if direction == Outgoing {
		n, err = unix.SendmsgBuffers(fd, m.parts[:], nil, nil, unix.MSG_NOSIGNAL)
	} else {
		n, err = unix.Readv(fd, m.parts[:])
	}
	m.parts = [2][]byte{}
	return n, err
}

// acknowledgeThenDelay has nothing to do, since macOS delays acknowledgements by itself.
func acknowledgeThenDelay(int) {}

// Yield lets other goroutines run. Go has no way to sched_yield on macOS without cgo.
func Yield() { runtime.Gosched() }

// RoundTrip is 0, since macOS measures in whole milliseconds.
func RoundTrip(syscall.Conn) time.Duration { return 0 }

// retries is 0, which leaves a connection to recover by itself.
func retries(int) int { return 0 }

// acknowledges knows only whether anything is outstanding.
func acknowledges(fd int, _ time.Duration) bool { return unacknowledged(fd) == 0 }

func unacknowledged(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}
