package network

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	_ "silvic-net/engine/internal/platform" // for its check
)

// Kernel is the host's real network.
type Kernel struct{}

// Lookup implements [Network].
func (Kernel) Lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil { // which may have a zone
		return []netip.Addr{address}, nil
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// Dial implements [Network].
func (Kernel) Dial(ctx context.Context, address netip.AddrPort) (Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	return kernelConn{conn.(*net.TCPConn)}, nil
}

// TimePassesBusy implements [Network].
func (Kernel) TimePassesBusy() bool { return true }

// Accepted returns a TCP connection that a listener has accepted as a Conn, and any other as it is.
func Accepted(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		return kernelConn{tcp}
	}
	return conn
}

type kernelConn struct{ *net.TCPConn }

func (c kernelConn) Borrow(use func(Socket)) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(&kernelSocket{fd: int(fd)}) })
	}
}

func (c kernelConn) Detach() (Socket, error) { return Detach(c) }

// Detach copies the descriptor of a real connection, so that Go's own poller knows nothing of the copy.
func Detach(conn syscall.Conn) (Socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	if err := raw.Control(func(own uintptr) { fd, dupErr = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return nil, err
	}
	if dupErr != nil {
		return nil, fmt.Errorf("duplicating a socket: %w", dupErr)
	}
	return &kernelSocket{fd: fd}, nil
}

type kernelSocket struct {
	fd      int
	message message
}

func (s *kernelSocket) Send(head, body []byte) (int, error) {
	n, err := s.message.send(s.fd, head, body)
	if err != nil {
		return 0, unlessBlocked(err)
	}
	return n, nil
}

func (s *kernelSocket) Receive(head, body []byte) (int, error) {
	switch n, err := s.message.receive(s.fd, head, body); {
	case err != nil:
		return 0, unlessBlocked(err)
	case n == 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

func unlessBlocked(err error) error {
	if err == unix.EAGAIN || err == unix.EINTR {
		return nil
	}
	return err
}

func (s *kernelSocket) LimitUnsent(bytes int) {
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes)
}

// HungUp relies on nothing else making such a socket readable.
func (s *kernelSocket) HungUp() bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, 0)
	return n > 0
}

func (s *kernelSocket) Descriptor() int { return s.fd }

// Close shuts the socket down first, so that the peer sees the end even if a forked child holds a copy.
func (s *kernelSocket) Close() {
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
	_ = unix.Close(s.fd)
}
