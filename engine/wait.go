package engine

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// warnAfter is how long a call waits before it logs whom it is waiting for.
var warnAfter = time.Minute

// waitState describes the wait since the call last moved.
type waitState struct {
	sendBlocked, receiveBlocked bool // which links the last attempt found unready

	waiting  bool
	lastLook time.Duration // how far the wait has been counted
	asleep   bool          // the wait has outlasted its spin
	since    time.Duration // when it did, by the watch's clock
	warned   bool
	stalled  bool
}

// wait passes a little time after an attempt that moved nothing. It reports whether the run is over, and how.
func (x *executor) wait(pauseAt time.Duration) (state runState, over bool) {
	now := watch.Monotonic()
	if !x.waiting {
		x.waiting, x.lastLook = true, now
		x.spinner.start(now)
	}
	x.countWait(now)
	if !x.asleep && !x.halted && x.spinner.spin(now) {
		return paused, now >= pauseAt
	}
	if _, doomed := x.watch.Verdict(x.turn); doomed {
		return failed, true
	}
	if !x.asleep {
		x.asleep, x.since = true, x.watch.Now()
	}
	if now >= pauseAt {
		return paused, true
	}
	interrupted := x.sleep(min(pauseAt-now, x.checkDeadlines()))
	x.countWait(watch.Monotonic())
	return paused, interrupted
}

func (x *executor) countWait(now time.Duration) {
	x.stats.Waiting += now - x.lastLook
	x.lastLook = now
}

// checkDeadlines reports a long wait to the watch, and returns how long it may go on before the timeout.
func (x *executor) checkDeadlines() time.Duration {
	waited, timeout := x.watch.Now()-x.since, time.Duration(x.timeout.Load())
	switch {
	case x.halted || x.stalled:
		return pauseEvery
	case waited >= timeout:
		x.stalled = true
		x.watch.Stalled(timeout)
		return pauseEvery
	case waited >= warnAfter && !x.warned:
		x.warned = true
		x.watch.Slow(waited)
	}
	return timeout - waited
}

func (x *executor) progressed() {
	if !x.waiting {
		return
	}
	x.spinner.finish(!x.asleep)
	if x.asleep {
		x.watch.Await(wire.Nobody, x.steps)
	}
	if x.warned || x.stalled {
		x.watch.Resumed()
	}
	x.waitState = waitState{}
}

// sleep polls the links that are blocked, and the bell. It reports whether a signal cut it short.
func (x *executor) sleep(limit time.Duration) (interrupted bool) {
	var blocked [2]link.Link
	awaits := wire.Nobody
	if x.sendBlocked && !x.halted {
		awaits = x.round.Sends[x.sent].Peer
		blocked[0] = x.out[awaits]
	}
	if x.receiveBlocked && !x.halted {
		awaits = x.round.Steps[x.stepped].Peer
		blocked[1] = x.in[awaits]
	}
	x.watch.Await(awaits, x.steps)

	fds := [3]unix.PollFd{{Fd: -1}, {Fd: -1}, x.bell.PollFd()}
	milliseconds := int((limit + time.Millisecond - 1) / time.Millisecond)
	for i, l := range blocked {
		if l == nil {
			continue
		}
		var ready bool
		if fds[i], ready = l.Park(); ready {
			milliseconds = 0
		}
	}
	_, err := unix.Poll(fds[:], milliseconds)
	for i, l := range blocked {
		if l != nil {
			l.Unpark(fds[i].Revents != 0)
		}
	}
	if fds[2].Revents != 0 {
		x.bell.Hush()
	}
	if err != nil && err != unix.EINTR {
		x.halt(wire.Failure, x.topology.Rank, fmt.Sprintf("poll failed on rank %d: %v", x.topology.Rank, err))
	}
	return err == unix.EINTR
}
