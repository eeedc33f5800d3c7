package engine

import (
	"time"

	"silvic-net/engine/internal/link"
)

// spinFor is how long a wait retries before it sleeps, since to wake a thread costs as much as a hop.
var spinFor = 50 * time.Microsecond

const (
	// patience is how many spins in a row may fail before the next ones are skipped.
	patience = 8
	// maxSkips is the most waits that go straight to sleep before spinning is tried again.
	maxSkips = 16
)

// spinner decides whether a wait retries or sleeps.
type spinner struct {
	until    time.Duration
	failures int
	skips    int
}

func (s *spinner) start(now time.Duration) {
	s.until = now + spinFor
	if s.skips > 0 {
		s.skips, s.until = s.skips-1, 0
	}
}

// spin passes a moment, and reports whether to retry.
func (s *spinner) spin(now time.Duration) bool {
	if now >= s.until {
		return false
	}
	// Yield rather than spin hot: when ranks outnumber cores, the peer that we await may need this one.
	link.Yield()
	return true
}

func (s *spinner) finish(succeeded bool) {
	switch {
	case s.until == 0:
	case succeeded:
		s.failures = 0
	default:
		s.failures++
		s.skips = min(max(s.failures-patience, 0), maxSkips)
	}
}
