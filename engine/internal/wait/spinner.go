// Package wait passes the time until a link is ready: by retrying for a moment, and then by sleeping.
package wait

import (
	"time"

	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/watch"
)

// SpinFor is the least that a wait retries before it sleeps, since to wake a thread costs as much as a hop.
var SpinFor = 50 * time.Microsecond

// OfferCore lets another thread run, and returns the time at which the core came back. Tests replace it.
var OfferCore = func(clock watch.Stopwatch) time.Duration {
	network.Yield()
	return clock.Elapsed()
}

const (
	// A wait that ends within shortWait shows that the ranks are in a loop of calls, so the next may spin for as long.
	shortWait = time.Millisecond
	// yieldEvery is how often a rank that seems to have its core to itself offers it all the same.
	yieldEvery = 4 * time.Microsecond
	// switchTakes is the least that a yield takes if another thread ran.
	switchTakes = 1500 * time.Nanosecond
	// hogTakes is the least that a yield takes if the core went to a thread that computes on. Each such yield gives
	// away a whole time slice, where a sleeper would be woken first; so if that goes on, spinning stops for a while.
	hogTakes = 2 * time.Millisecond
	maxQuiet = time.Second
	// hogMemory is how many yields in a row must be quick before a busy thread is forgotten.
	hogMemory = 8
	// patience is how many waits in a row may be long before spins are skipped.
	patience = 8
	// maxSkips is the most waits that go straight to sleep before spinning is tried again.
	maxSkips = 16
	// napEvery is how often a rank that shares its core, and should not have to, sleeps in place of a spin.
	napEvery = 5 * time.Millisecond
)

// Spinner decides whether a wait retries or sleeps.
type Spinner struct {
	Home  Home
	Clock watch.Stopwatch

	began, until time.Duration // until is 0 if this wait does not spin
	nextYield    time.Duration

	switches    int // yields in a row at which another thread took the core
	nextNap     time.Duration
	longWaits   int // in a row
	skips       int
	hogs        int // yields that a busy thread took, with few quick ones between
	quickYields int
	quietUntil  time.Duration
}

// Start opens a wait.
func (s *Spinner) Start(now time.Duration) {
	s.began, s.until, s.nextYield = now, now+SpinFor, now+yieldEvery
	if s.longWaits == 0 {
		s.until = now + max(SpinFor, shortWait)
	}
	if s.switches > 0 || s.Home.crowded() {
		s.nextYield = now
	}
	s.Home.visit(now)
	// Two ranks that yield to each other can stay on one core while another idles. A sleeper is woken on the idle one.
	nap := s.switches >= 2 && !s.Home.crowded() && now >= s.nextNap
	if nap {
		s.nextNap = now + napEvery
	}
	if nap || s.skips > 0 || SpinFor == 0 || s.Home.rationed || now < s.quietUntil {
		s.skips, s.until = max(s.skips-1, 0), 0
	}
}

// Spin passes a moment, and reports whether to retry.
func (s *Spinner) Spin(now time.Duration) bool {
	if now >= s.until {
		return false
	}
	if now >= s.nextYield {
		s.yield(now)
	}
	return true
}

// yield offers the core rather than spin hot, since the peer that we await may need it.
func (s *Spinner) yield(now time.Duration) {
	after := OfferCore(s.Clock)
	took := after - now
	if s.switches, s.nextYield = s.switches+1, after; took < switchTakes {
		s.switches = 0
		if !s.Home.crowded() {
			s.nextYield += yieldEvery
		}
	}
	if took < hogTakes {
		if s.quickYields++; s.quickYields >= hogMemory {
			s.hogs = 0
		}
		return
	}
	// One slow yield means little: a peer may be starting up, or folding a large buffer.
	s.until, s.quickYields, s.hogs = 0, 0, min(s.hogs+1, 16)
	s.quietUntil = after + min(hogTakes*(1<<(s.hogs-1)-1), maxQuiet)
}

// Finish closes a wait, given the time of its last attempt.
func (s *Spinner) Finish(now time.Duration) {
	switch {
	case now-s.began < shortWait:
		s.longWaits, s.skips = 0, 0
	case s.until > 0:
		s.longWaits++
		s.skips = min(max(s.longWaits-patience, 0), maxSkips)
	}
}
