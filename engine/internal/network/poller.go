package network

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// kernelPoller polls a pipe beside the sockets, so that it can be woken.
type kernelPoller struct{ read, write int }

// NewPoller implements [Network].
func (Kernel) NewPoller() (Poller, error) {
	var ends [2]int
	if err := unix.Pipe(ends[:]); err != nil {
		return nil, fmt.Errorf("opening a pipe: %w", err)
	}
	p := &kernelPoller{ends[0], ends[1]}
	for _, fd := range ends {
		unix.CloseOnExec(fd)
		if err := unix.SetNonblock(fd, true); err != nil {
			p.Close()
			return nil, fmt.Errorf("opening a pipe: %w", err)
		}
	}
	return p, nil
}

func (p *kernelPoller) Poll(sockets []unix.PollFd, limit time.Duration) (interrupted bool, err error) {
	sockets = append(sockets, unix.PollFd{Fd: int32(p.read), Events: unix.POLLIN})
	_, err = unix.Poll(sockets, int((limit+time.Millisecond-1)/time.Millisecond))
	if sockets[len(sockets)-1].Revents != 0 {
		var wakes [64]byte
		_, _ = unix.Read(p.read, wakes[:])
	}
	if err == unix.EINTR {
		return true, nil
	}
	return false, err
}

// Wake ignores a full pipe, which wakes the poller already.
func (p *kernelPoller) Wake() { _, _ = unix.Write(p.write, []byte{0}) }

func (p *kernelPoller) Close() {
	_ = unix.Close(p.read)
	_ = unix.Close(p.write)
}
