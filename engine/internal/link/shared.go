package link

import (
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/network"
)

// The sizes that a queue may have.
const minQueue, maxQueue = 4 << 10, 4 << 20

// Memory is the mapping behind a shared link. No name leads to it, so it goes with the last process that holds it.
type Memory []byte

// CreateMemory makes the memory of a queue of some size, a power of two. The caller passes the descriptor to the
// other end, and closes it.
func CreateMemory(size int) (Memory, int, error) {
	fd, err := createFile(controlSize + size)
	if err != nil {
		return nil, 0, err
	}
	memory, err := MapMemory(fd)
	if err != nil {
		_ = unix.Close(fd)
	}
	return memory, fd, err
}

// MapMemory maps the memory that the other end created.
func MapMemory(fd int) (Memory, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	if size := stat.Size - controlSize; size < minQueue || size > maxQueue || size&(size-1) != 0 {
		return nil, fmt.Errorf("shared memory of %d bytes is no queue", stat.Size)
	}
	return mapFile(fd, int(stat.Size))
}

// Close unmaps memory that no link has taken over.
func (m Memory) Close() { _ = unix.Munmap(m) }

// shared is a queue in shared memory. Its socket wakes an end that sleeps, and reveals one that has died.
type shared struct {
	socket network.Socket
	queue
	memory  Memory
	gone    bool
	wakeups [64]byte
}

// NewShared makes a link of a queue's memory, which it takes over, and a socket to the other end. The caller still
// closes the connection.
func NewShared(conn *net.UnixConn, memory Memory, direction Direction) (Link, error) {
	s, err := network.Detach(conn)
	if err != nil {
		memory.Close()
		return nil, err
	}
	return &shared{socket: s, queue: newQueue(memory, direction), memory: memory}, nil
}

func (s *shared) Remote() *Remote { return nil }

func (s *shared) Move(head, body []byte) (int, error) {
	n, err := s.move(head, body)
	if n > 0 {
		s.wake()
	}
	return n, s.explain(n, err)
}

func (s *shared) Peek(n, unit int) ([]byte, error) {
	view, err := s.peek(n)
	if len(view) < n {
		view = view[:len(view)&^(unit-1)]
	}
	return view, s.explain(len(view), err)
}

func (s *shared) Discard(n int) {
	s.publish(s.position + uint64(n))
	s.wake()
}

func (s *shared) Written() uint64 { return s.position }

func (s *shared) Collect(dst []byte, end uint64) (bool, error) {
	done, err := s.collect(dst, end)
	if !done {
		err = s.explain(0, err)
	}
	return done, err
}

// explain reports the other end's death only once all that it wrote has been read.
func (s *shared) explain(moved int, err error) error {
	if moved == 0 && err == nil && s.gone {
		return io.EOF
	}
	return err
}

func (s *shared) wake() {
	if s.mustWake() {
		_, _ = s.socket.Send(s.wakeups[:1], nil)
	}
}

func (s *shared) Park() (unix.PollFd, bool) {
	return unix.PollFd{Fd: int32(s.socket.Descriptor()), Events: unix.POLLIN}, !s.prepareSleep()
}

func (s *shared) Unpark(polled bool) {
	s.endSleep()
	if polled {
		_, err := s.socket.Receive(s.wakeups[:], nil)
		s.gone = err != nil
	}
}

func (s *shared) Descriptors() []int { return []int{s.socket.Descriptor()} }

func (s *shared) Close() {
	s.socket.Close()
	s.memory.Close()
}
