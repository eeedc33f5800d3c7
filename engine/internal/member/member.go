// Package member holds all that one rank has of a group, from set-up to the end: its links, its watch and its queue.
package member

import (
	"fmt"
	"sync"

	"silvic-net/engine/internal/execute"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// Member is one rank's membership of a group.
type Member struct {
	Rank, World int
	Queue       *execute.Queue
	Runner      *execute.Runner
	Links       *link.Table
	Transports  map[int]string // "tcp" or "shm", by peer

	watch *watch.Watch
	bell  *link.Bell

	mu       sync.Mutex
	released bool
}

// Abort ends the group on every rank, in this rank's name.
func (m *Member) Abort(reason string) {
	m.postAbort(reason)
	m.Queue.Stop()
}

func (m *Member) postAbort(reason string) {
	turn, _ := m.watch.Unfinished()
	m.watch.Post(wire.Notice{Cause: wire.Aborted, Culprit: m.Rank, Turn: turn, Text: fmt.Sprintf(
		"%s aborted the group: %s", m.watch.Roster.Name(m.Rank), reason)})
}

// Leave ends this rank's part. Calls that it has completed still complete on the others.
func (m *Member) Leave() {
	turn, last := m.watch.Unfinished()
	when := fmt.Sprintf("after call %d", last)
	if last == 0 {
		when = "without completing a call"
	}
	m.watch.Post(wire.Notice{Cause: wire.PeerLost, Culprit: m.Rank, Turn: turn, Text: fmt.Sprintf(
		"%s closed its group %s; all ranks must make the same calls", m.watch.Roster.Name(m.Rank), when)})
	m.Queue.Stop()
}

// Descriptors lists the group's sockets.
func (m *Member) Descriptors() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.released {
		return nil
	}
	fds := m.watch.Descriptors()
	for _, l := range m.Links.All {
		fds = append(fds, l.Descriptor())
	}
	return fds
}

func (m *Member) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.released = true
	m.watch.Close()
	for _, l := range m.Links.All {
		l.Close()
	}
	m.bell.Close()
	if m.Runner != nil {
		m.Runner.Close()
	}
}

// transports gives "tcp" for a peer whose two links differ.
func transports(links *link.Table) map[int]string {
	byPeer := map[int]string{}
	for peer, l := range links.All {
		if _, shared := l.(link.Lender); !shared {
			byPeer[peer] = "tcp"
		} else if byPeer[peer] == "" {
			byPeer[peer] = "shm"
		}
	}
	return byPeer
}
