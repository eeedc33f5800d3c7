package member

import (
	"slices"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/wire"
)

// groupFailure is the end of one of this process's groups.
type groupFailure struct {
	group wire.GroupID
	at    time.Time
	quote wire.Fact // in words, since the ranks of another group lack this one's roster
}

// Process is what the groups of one process share.
type Process struct {
	Network network.Network
	// lastFailure explains a rank that leaves a healthy group, or is late in it, because it met a fault in another.
	lastFailure atomic.Pointer[groupFailure]
}

func (m *Member) noteFailure(notice wire.Notice) {
	if notice.Departure == wire.Left || !m.formed.Load() {
		return
	}
	quote := failure.OtherGroupFailed.With(m.Roster().Sentence(notice.Facts...))
	// Only the first cause is kept, however many groups it has passed through.
	if i := slices.IndexFunc(notice.Facts, failure.OtherGroupFailed.Is); i >= 0 {
		quote = notice.Facts[i]
	}
	m.process.lastFailure.Store(&groupFailure{m.id, time.Now(), quote})
}

// otherFailure quotes the failure of another group, if one has come since this rank's last call here.
func (m *Member) otherFailure() []wire.Fact {
	if f := m.process.lastFailure.Load(); f != nil && f.group != m.id && f.at.After(m.watch.FinishedAt()) {
		return []wire.Fact{f.quote}
	}
	return nil
}

// SetStack takes a function that says where this rank's own code is, or returns "" if it cannot in the given time.
func (m *Member) SetStack(describe func(within time.Duration) string) { m.describe.Store(&describe) }

func (m *Member) activity() (facts []wire.Fact) {
	if describe := m.describe.Load(); describe != nil {
		if stack := (*describe)(judge.AnswerWithin); stack != "" {
			facts = append(facts, failure.Stack.With(stack))
		}
	}
	return append(facts, m.otherFailure()...)
}
