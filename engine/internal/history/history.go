// Package history keeps a rank's latest calls and messages, without allocating.
package history

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"silvic-net/engine/internal/wire"
)

// Length is how many entries a log keeps.
const Length = 1024

// AllAlong is the Waiting of an unfinished entry that has waited for all of its time so far.
const AllAlong = -1

// Role tells a collective from the two sides of a message.
type Role uint8

// The roles.
const (
	Collective Role = iota
	Send
	Receive
)

// Entry is one call or message. Its times are by the watch's stopwatch.
type Entry struct {
	Call                    wire.Call // of a message, as in its frame's header
	Started, Ended, Waiting time.Duration
	Peer                    int32 // of a message
	Role                    Role
}

// Log is the latest entries. Any goroutine may use it.
type Log struct {
	mu      sync.Mutex
	count   uint64
	entries [Length]Entry
}

// Add adds an entry, which is unfinished if ended is 0. It returns an id that is never 0.
func (l *Log) Add(role Role, call *wire.Call, peer int, started, waiting, ended time.Duration) (id uint64) {
	l.mu.Lock()
	l.count++
	id = l.count
	e := &l.entries[id%Length]
	e.Call, e.Started, e.Ended, e.Waiting, e.Peer, e.Role = *call, started, ended, waiting, int32(peer), role
	l.mu.Unlock()
	return id
}

// Update records an entry's wait so far, and its end unless that is 0.
func (l *Log) Update(id uint64, waiting, ended time.Duration) {
	l.mu.Lock()
	if l.count-id < Length {
		e := &l.entries[id%Length]
		e.Waiting, e.Ended = waiting, ended
	}
	l.mu.Unlock()
}

// Clear forgets all entries.
func (l *Log) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count = 0
}

// Entries returns a copy as of now, oldest first.
func (l *Log) Entries(now time.Duration) (entries []Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := l.count - min(l.count, Length) + 1; id <= l.count; id++ {
		e := l.entries[id%Length]
		if e.Waiting == AllAlong {
			e.Waiting = max(now-e.Started, 0)
		}
		entries = append(entries, e)
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Started, b.Started) })
	return entries
}
