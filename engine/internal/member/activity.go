package member

import (
	"strings"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

const quoting = "; another group of its process had failed: "

// groupFailure is the end of one of this process's groups.
type groupFailure struct {
	group wire.GroupID
	at    time.Duration // by watch.Monotonic
	text  string
}

// lastFailure explains a rank that leaves a healthy group, or is late in it, because it met a fault in another.
var lastFailure atomic.Pointer[groupFailure]

func (m *Member) noteFailure(notice wire.Notice) {
	if notice.Departure != wire.Left && m.formed.Load() {
		// Only the first cause is kept, however many groups it has passed through.
		_, first, quotes := strings.Cut(notice.Text, quoting)
		if !quotes {
			first = notice.Text
		}
		lastFailure.Store(&groupFailure{m.id, watch.Monotonic(), first})
	}
}

// otherGroupFailure returns the failure of another group that has come since this rank's last call here, or nil.
// failure.Closed takes it.
func (m *Member) otherGroupFailure() *wire.Notice {
	if f := lastFailure.Load(); f != nil && f.group != m.id && f.at > m.watch.LastFinished() {
		return &wire.Notice{Text: f.text}
	}
	return nil
}

func (m *Member) otherFailure() string {
	if other := m.otherGroupFailure(); other != nil {
		return quoting + other.Text
	}
	return ""
}

// SetStack takes a function that says where this rank's own code is, or returns "" if it cannot in the given time.
func (m *Member) SetStack(describe func(within time.Duration) string) { m.describe.Store(&describe) }

func (m *Member) activity() (text string) {
	if describe := m.describe.Load(); describe != nil {
		text = (*describe)(judge.AnswerWithin)
	}
	if text != "" {
		text = "; it is " + text
	}
	return text + m.otherFailure()
}
