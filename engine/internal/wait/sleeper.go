package wait

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/link"
)

// Sleeper sleeps in poll. It keeps its memory, so that a sleep allocates nothing.
type Sleeper struct {
	Bell *link.Bell
	Held sync.Locker // if set, it guards the links, and is let go during the poll

	links []link.Link
	fds   []unix.PollFd
}

// Add has the next sleep end when a link is ready.
func (s *Sleeper) Add(l link.Link) { s.links = append(s.links, l) }

// Sleep returns once a link is ready, the bell rings, or the limit has passed. It reports whether a signal cut it short.
func (s *Sleeper) Sleep(limit time.Duration) (interrupted bool, err error) {
	milliseconds := int((limit + time.Millisecond - 1) / time.Millisecond)
	s.fds = append(s.fds[:0], s.Bell.PollFd())
	for _, l := range s.links {
		fd, ready := l.Park()
		if s.fds = append(s.fds, fd); ready {
			milliseconds = 0
		}
	}
	if s.Held != nil {
		s.Held.Unlock()
	}
	_, err = unix.Poll(s.fds, milliseconds)
	if s.Held != nil {
		s.Held.Lock()
	}
	for i, l := range s.links {
		l.Unpark(s.fds[i+1].Revents != 0)
	}
	s.links = s.links[:0]
	if s.fds[0].Revents != 0 {
		s.Bell.Hush()
	}
	if err == unix.EINTR {
		return true, nil
	}
	return false, err
}
