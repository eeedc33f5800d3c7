package link

import (
	"syscall"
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

// RoundTrip is the shortest that the kernel has measured on a connection, or 0 if it does not say.
func RoundTrip(conn syscall.Conn) (shortest time.Duration) {
	withDescriptor(conn, func(fd int) { shortest = time.Duration(tcpInfo(fd).Min_rtt) * time.Microsecond })
	return shortest
}

func tcpInfo(fd int) *unix.TCPInfo {
	info, _ := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return info // which is zero after an error
}

// retries is how many times in a row the kernel has sent the same data again.
func retries(fd int) int { return int(tcpInfo(fd).Retransmits) }

// acknowledges reports whether the other end's host is taking what is sent. A recent acknowledgement is not enough: where
// only one direction is blocked, the host's retries keep repeating an old one.
func acknowledges(fd int, within time.Duration) bool {
	info := tcpInfo(fd)
	return time.Duration(info.Last_ack_recv)*time.Millisecond < within && info.Retransmits == 0 && info.Notsent_bytes == 0
}

// unacknowledged is how much of what was written the other end's host has yet to acknowledge.
func unacknowledged(fd int) int {
	n, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
	return n
}
