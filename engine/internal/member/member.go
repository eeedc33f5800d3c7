// Package member holds all that one rank has of a group, from set-up to the end: its links, its watch and its queue.
package member

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"silvic-net/engine/internal/execute"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// Member is one rank's membership of a group.
type Member struct {
	Rank, World int
	Queue       *execute.Queue
	Runner      *execute.Runner
	Links       *link.Table

	watch          *watch.Watch
	bell           *link.Bell
	meeting        *rendezvous.Meeting
	connectTimeout time.Duration

	mu         sync.Mutex
	released   bool
	transports map[int]string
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
	fds := append(m.watch.Descriptors(), m.meeting.Descriptors()...)
	for _, l := range m.Links.All {
		fds = append(fds, l.Descriptor())
	}
	return fds
}

// Transports gives "tcp" or "shm" for each peer that this rank has had a link with; "tcp" if the two ways differ.
func (m *Member) Transports() map[int]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noteTransports()
	return maps.Clone(m.transports)
}

func (m *Member) noteTransports() {
	for peer, l := range m.Links.All {
		if _, shared := l.(link.Lender); !shared {
			m.transports[peer] = "tcp"
		} else if m.transports[peer] == "" {
			m.transports[peer] = "shm"
		}
	}
}

// dialOnDemand makes a link in the background. It gives up well before the call's timeout, which could say less.
func (m *Member) dialOnDemand(peer int, purpose wire.Purpose) {
	m.meeting.Go(func(life context.Context) {
		within := min(m.connectTimeout, m.Runner.Timeout()/2)
		ctx, cancel := context.WithTimeout(life, within)
		defer cancel()
		fault, failed := errors.AsType[*rendezvous.Fault](m.meeting.Dial(ctx, peer, purpose))
		switch {
		case !failed || life.Err() != nil:
		case fault.Peer == m.Rank:
			m.reportFault(fault)
		default:
			m.watch.Unreachable(within, fault.Text+ringHint)
		}
	})
}

const ringHint = `; if only neighbours can reach each other, pass algorithm="ring"`

func (m *Member) reportFault(fault *rendezvous.Fault) {
	turn, _ := m.watch.Unfinished()
	m.watch.Post(wire.Notice{Cause: wire.Rendezvous, Culprit: fault.Peer, Turn: turn, Text: fault.Text})
}

func (m *Member) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.released = true
	if m.meeting != nil {
		m.meeting.Close()
	}
	m.watch.Close()
	m.noteTransports()
	m.Links.Close()
	m.bell.Close()
	if m.Runner != nil {
		m.Runner.Close()
	}
}
