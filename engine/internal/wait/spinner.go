// Package wait passes the time until a link is ready: by retrying for a moment, and then by sleeping.
package wait

import (
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
)

// SpinFor is how long a wait retries before it sleeps, since to wake a thread costs as much as a hop.
var SpinFor = 50 * time.Microsecond

// offerCore lets another thread run, and returns the time at which the core came back.
var offerCore = func() time.Duration {
	link.Yield()
	return watch.Monotonic()
}

const (
	// yieldEvery is how often a rank that should have its core to itself offers it all the same.
	yieldEvery = 4 * time.Microsecond
	// switchTakes is the least that a yield takes if another thread ran.
	switchTakes = 5 * time.Microsecond
	// crowdedTurns is how many retries a rank that shares its core gets, since one yield can outlast SpinFor.
	crowdedTurns = 16
	// hogTakes is the least that a yield takes if the core went to a thread that computes on. Each such yield gives
	// away a whole time slice, where a sleeper would be woken first; so spinning then stops for a while.
	hogTakes = 2 * time.Millisecond
	maxQuiet = time.Second
	// patience is how many spins in a row may fail before the next ones are skipped.
	patience = 8
	// maxSkips is the most waits that go straight to sleep before spinning is tried again.
	maxSkips = 16
)

// Spinner decides whether a wait retries or sleeps.
type Spinner struct {
	Crowded bool // this host has more ranks than this rank has cores

	until     time.Duration // 0 if this wait does not spin
	nextYield time.Duration
	turns     int

	switches   int // yields in a row at which another thread took the core
	failures   int // spins in a row that ended in sleep
	skips      int
	quietUntil time.Duration
}

// Start opens a wait.
func (s *Spinner) Start(now time.Duration) {
	s.until, s.nextYield, s.turns = now+SpinFor, now+yieldEvery, 0
	if s.skips > 0 || SpinFor == 0 || now < s.quietUntil {
		s.skips, s.until = max(s.skips-1, 0), 0
	}
}

// Spin passes a moment, and reports whether to retry.
func (s *Spinner) Spin(now time.Duration) bool {
	switch {
	case s.until == 0 || now >= s.until && (!s.Crowded || s.turns >= crowdedTurns):
		return false
	case s.Crowded:
		// Yield rather than spin hot: the peer that we await may need this core.
		s.yield(now)
		s.turns++
	case now >= s.nextYield:
		after := s.yield(now)
		s.nextYield = after + yieldEvery
		if s.switches++; after-now < switchTakes {
			s.switches = 0
		} else if s.switches == 2 {
			// Two ranks that yield to each other can stay on one core while another idles. To sleep once lets the
			// kernel wake this one elsewhere.
			s.switches, s.skips = 0, 1
		}
	}
	return true
}

// yield is offerCore, but stops the spinning if a busy thread took the offer.
func (s *Spinner) yield(now time.Duration) time.Duration {
	after := offerCore()
	if took := after - now; took >= hogTakes {
		s.until, s.quietUntil = 0, after+min(10*took, maxQuiet)
	}
	return after
}

// Finish closes a wait, and says whether it ended without a sleep.
func (s *Spinner) Finish(succeeded bool) {
	switch {
	case s.until == 0:
	case succeeded:
		s.failures = 0
	default:
		s.failures++
		s.skips = min(max(s.failures-patience, 0), maxSkips)
	}
}
