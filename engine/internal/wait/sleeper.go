package wait

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/network"
)

// Sleeper sleeps in poll. It keeps its memory, so that a sleep allocates nothing.
type Sleeper struct {
	Poller network.Poller
	Held   sync.Locker // if set, it guards the links, and is let go during the poll

	links []link.Link
	fds   []unix.PollFd
}

// Add has the next sleep end when a link is ready.
func (s *Sleeper) Add(l link.Link) { s.links = append(s.links, l) }

// Sleep returns once a link is ready, the poller is woken, or the limit has passed. It reports whether a signal cut it short.
func (s *Sleeper) Sleep(limit time.Duration) (interrupted bool, err error) {
	s.fds = slices.Grow(s.fds[:0], len(s.links)+1) // the poller uses one more
	for _, l := range s.links {
		fd, ready := l.Park()
		if s.fds = append(s.fds, fd); ready {
			limit = 0
		}
	}
	if s.Held != nil {
		s.Held.Unlock()
	}
	interrupted, err = s.Poller.Poll(s.fds, limit)
	if s.Held != nil {
		s.Held.Lock()
	}
	for i, l := range s.links {
		l.Unpark(s.fds[i].Revents != 0)
	}
	s.links = s.links[:0]
	return interrupted, err
}
