package driver

import (
	"fmt"
	"runtime"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/reduce"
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
	role, spinner := caller, &l.idler.callerSpinner
	if op == nil {
		role, spinner = goroutine, &l.idler.ownSpinner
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
			l.left.Broadcast()
		}
		if p := recover(); p != nil {
			l.driver.Watch.Report(judge.Crashed{Cause: p})
			doomed = true
		}
	}()
	l.idler.interrupt()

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
			if slack = l.demand(); l.helper.urgent {
				l.helper.urgent, spunOut, waiting = false, false, false
			}
			if slack == Forever || !moved && slack > 0 && l.helper.runs != seen {
				return false
			}
		} else if op.finished {
			return false
		}

		last := now
		if now = l.driver.Watch.Elapsed(); waiting {
			l.idler.waited += now - last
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
		case l.idler.polling: // the goroutine was preempted, and has yet to wake
			l.Unlock()
			network.Yield()
			l.Lock()
		case l.work.Block(&l.idler.sleeper):
			return true
		default:
			interrupted, err := l.idler.sleep(min(pauseAt-now, l.review(now)))
			if err != nil {
				l.driver.Watch.Report(judge.Crashed{Cause: fmt.Errorf("poll failed: %w", err)})
			}
			last, now = now, l.driver.Watch.Elapsed()
			if l.idler.waited += now - last; interrupted {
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
