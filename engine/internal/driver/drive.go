package driver

import (
	"runtime"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/watch"
)

const (
	// pauseEvery is how long an operation keeps its caller from checking for signals.
	pauseEvery = 50 * time.Millisecond
	// idlePauseEvery takes its place once a wait has slept through a pause. Each return to Go sets the runtime's
	// monitor thread polling, for up to half a millisecond of CPU; and a signal usually ends a sleep by itself.
	idlePauseEvery = 150 * time.Millisecond
)

// drive advances the work, and reports whether it is doomed.
//
// A caller drives until its operation is over, or until it is time for a pause. The goroutine has no operation. It
// drives until nothing is left, or until it finds that callers have come since the runs that it has seen.
func (l *Lane) drive(op *Op, seen uint64) (doomed bool) {
	role, spinner := caller, &l.callerSpinner
	if op == nil {
		role, spinner = goroutine, &l.ownSpinner
	}
	runtime.LockOSThread()
	mode := reduce.EnterDefaultMode()
	l.drivenBy, l.inside = role, l.inside+1
	defer func() {
		mode.Restore()
		runtime.UnlockOSThread()
		if l.inside--; l.drivenBy == role {
			l.drivenBy = nobody
		}
		if l.stopped {
			l.idle.Broadcast()
		}
		if p := recover(); p != nil {
			l.driver.Watch.Post(failure.Internal(l.driver.Watch.Rank, p))
			doomed = true
		}
	}()
	l.interruptPoll()

	var now, pauseAt time.Duration
	waiting := false
	spunOut := op != nil && op.slept
	for !l.stopped && l.drivenBy == role {
		focus := op
		if spunOut {
			focus = nil
		}
		moved := l.work.Advance(focus)
		if moved {
			if waiting {
				spinner.Finish(now)
			}
			waiting, spunOut = false, false
		}
		slack := time.Duration(0)
		if op == nil {
			if slack = l.demand(); l.urgent {
				l.urgent, spunOut, waiting = false, false, false
			}
			if slack == Forever || !moved && slack > 0 && l.runs != seen {
				return false
			}
		} else if op.finished {
			return false
		}

		last := now
		if now = watch.Monotonic(); waiting {
			l.waited += now - last
		}
		if now >= l.nextReview {
			l.review(now)
		}
		switch {
		case op == nil:
			pauseAt = now + time.Hour
		case pauseAt == 0 && spunOut:
			pauseAt = now + idlePauseEvery
		case pauseAt == 0:
			pauseAt = now + pauseEvery
		}
		if !moved && !waiting {
			waiting = true
			spinner.Start(now)
		}

		switch {
		case moved || !spunOut:
			l.Unlock()
			spunOut = !moved && (slack >= Background || !spinner.Spin(now))
			l.Lock()
		case l.polling: // the goroutine was preempted, and has yet to wake
			l.Unlock()
			link.Yield()
			l.Lock()
		case l.work.Block(&l.sleeper):
			return true
		default:
			interrupted := l.sleep(min(pauseAt-now, l.review(now)))
			last, now = now, watch.Monotonic()
			if l.waited += now - last; interrupted {
				pauseAt = now
			}
		}
		if now >= pauseAt && op != nil {
			op.slept = spunOut
			return false
		}
	}
	return false
}

// sleep waits for the links that the work has added. It reports whether a signal cut it short.
func (l *Lane) sleep(limit time.Duration) (interrupted bool) {
	l.polling, l.rung = true, false
	interrupted, err := l.sleeper.Sleep(max(limit, 0))
	if l.polling = false; err != nil {
		l.driver.Watch.Post(failure.PollFailed(l.driver.Watch.Rank, err))
	}
	return interrupted
}

// interruptPoll wakes the thread that sleeps on the links, if there is one.
func (l *Lane) interruptPoll() {
	if l.polling && !l.rung {
		l.rung = true
		l.bell.Ring()
	}
}
