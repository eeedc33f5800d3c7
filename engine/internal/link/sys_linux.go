package link

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// message is the memory for a vectored send or receive, kept so that a move allocates nothing.
type message struct {
	header unix.Msghdr
	parts  [2]unix.Iovec
}

// move skips the scheduler's bookkeeping with a raw system call, which is safe because it cannot block.
func (m *message) move(fd int, direction Direction, head, body []byte) (int, error) {
	m.parts[0] = unix.Iovec{Base: unsafe.SliceData(head), Len: uint64(len(head))}
	m.parts[1] = unix.Iovec{Base: unsafe.SliceData(body), Len: uint64(len(body))}
	m.header.Iov, m.header.Iovlen = &m.parts[0], 2
	trap := uintptr(unix.SYS_RECVMSG)
	if direction == Outgoing {
		trap = unix.SYS_SENDMSG
	}
	n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&m.header)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	m.parts = [2]unix.Iovec{}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// acknowledgeThenDelay sends any acknowledgement that is due, and has the kernel hold back the next ones.
func acknowledgeThenDelay(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
}

// Yield offers this core to another thread.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// RoundTrip is the shortest that the kernel has measured on a TCP link, or 0 if it does not say.
func RoundTrip(l Link) time.Duration {
	info, err := unix.GetsockoptTCPInfo(l.Descriptor(), unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0
	}
	return time.Duration(info.Min_rtt) * time.Microsecond
}
