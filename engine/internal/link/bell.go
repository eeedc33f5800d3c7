package link

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Bell lets one goroutine wake another from poll.
type Bell struct{ read, write int }

// NewBell opens the bell's pipe.
func NewBell() (*Bell, error) {
	var ends [2]int
	if err := unix.Pipe(ends[:]); err != nil {
		return nil, fmt.Errorf("opening a pipe: %w", err)
	}
	bell := &Bell{ends[0], ends[1]}
	for _, fd := range ends {
		unix.CloseOnExec(fd)
		if err := unix.SetNonblock(fd, true); err != nil {
			bell.Close()
			return nil, fmt.Errorf("opening a pipe: %w", err)
		}
	}
	return bell, nil
}

// Ring ends the current poll, or else the next. A full pipe has been rung already.
func (b *Bell) Ring() { _, _ = unix.Write(b.write, []byte{0}) }

// PollFd is what to poll for.
func (b *Bell) PollFd() unix.PollFd { return unix.PollFd{Fd: int32(b.read), Events: unix.POLLIN} }

// Hush takes back earlier rings.
func (b *Bell) Hush() {
	var rings [64]byte
	_, _ = unix.Read(b.read, rings[:])
}

// Close closes the pipe.
func (b *Bell) Close() {
	_ = unix.Close(b.read)
	_ = unix.Close(b.write)
}
