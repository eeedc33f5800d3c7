package execute

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

const (
	// pauseEvery is how long a call keeps its caller from checking for signals.
	pauseEvery = 50 * time.Millisecond
	// idlePauseEvery takes its place once a wait has slept through a pause. Each return to Go sets the runtime's
	// monitor thread polling, for up to half a millisecond of CPU; and a signal usually ends a sleep by itself.
	idlePauseEvery = 150 * time.Millisecond
)

// blockage is a link that was not ready at the last attempt. It is zero if there was none.
type blockage struct {
	blocked bool
	link    link.Link // or nil, if it is not up yet
	peer    int
}

// waiter passes the time while a call cannot move, and tells the watch when that goes on too long.
type waiter struct {
	watch      *watch.Watch
	spinner    wait.Spinner
	onSleep    func() // is called once a wait has outlasted its spin
	sleeper    wait.Sleeper
	timeout    atomic.Int64
	ownTimeout time.Duration // of the current call, or 0
	total      time.Duration // of all waits

	sending, receiving blockage
	pauseAt            time.Duration
	lastLook           time.Duration // how far the wait has been counted
	current            currentWait
}

// currentWait describes the wait since the call last moved.
type currentWait struct {
	begun           bool
	asleep          bool          // it has outlasted its spin
	since           time.Duration // when it did, by the watch's clock
	warned, stalled bool
}

// enter opens a spell of work, which ends at the next pause.
func (w *waiter) enter(now time.Duration) {
	w.lastLook, w.pauseAt = now, now+pauseEvery
	if w.current.asleep {
		w.pauseAt = now + idlePauseEvery
	}
}

// wait passes a little time after an attempt that moved nothing. It reports whether the spell is over, and how.
func (w *waiter) wait(turn, steps uint64, halted bool) (state State, over bool) {
	now := watch.Monotonic()
	if !w.current.begun {
		w.current.begun, w.lastLook = true, now
		w.spinner.Start(now)
	}
	w.count(now)
	if !w.current.asleep && !halted && w.spinner.Spin(now) {
		return Paused, now >= w.pauseAt
	}
	if _, doomed := w.watch.Verdict(turn); doomed {
		return Failed, true
	}
	if !w.current.asleep {
		w.current.asleep, w.current.since = true, w.watch.Now()
		w.onSleep()
	}
	if now >= w.pauseAt {
		return Paused, true
	}
	limit, awaits := w.pauseAt-now, wire.Nobody
	if !halted {
		limit = min(limit, w.checkDeadlines())
		for _, b := range [...]blockage{w.sending, w.receiving} {
			if b.blocked {
				awaits = b.peer
			}
			if b.link != nil {
				w.sleeper.Add(b.link)
			}
		}
	}
	w.watch.Await(awaits, steps)
	interrupted, err := w.sleeper.Sleep(limit)
	if rank := w.watch.Rank; err != nil {
		w.watch.Post(wire.Notice{Cause: wire.Failure, Culprit: rank, Turn: turn, Text: fmt.Sprintf("poll failed on rank %d: %v", rank, err)})
	}
	w.count(watch.Monotonic())
	return Paused, interrupted
}

func (w *waiter) count(now time.Duration) {
	w.total += now - w.lastLook
	w.lastLook = now
}

// checkDeadlines reports a long wait to the watch, and returns how long it may go on before the timeout.
func (w *waiter) checkDeadlines() time.Duration {
	waited, timeout := w.watch.Now()-w.current.since, cmp.Or(w.ownTimeout, time.Duration(w.timeout.Load()))
	switch {
	case w.current.stalled:
		return pauseEvery
	case waited >= timeout:
		w.current.stalled = true
		w.watch.Stalled(judge.Collective, timeout)
		return pauseEvery
	case waited >= watch.WarnAfter && !w.current.warned:
		w.current.warned = true
		w.watch.Slow(judge.Collective, waited)
	}
	return timeout - waited
}

// progressed ends the current wait, if there is one.
func (w *waiter) progressed(steps uint64) {
	if !w.current.begun {
		return
	}
	w.spinner.Finish(w.lastLook)
	if w.current.asleep {
		w.watch.Await(wire.Nobody, steps)
	}
	if w.current.warned || w.current.stalled {
		w.watch.Resumed(judge.Collective)
	}
	w.current = currentWait{}
}
