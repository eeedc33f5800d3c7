package driver

import "time"

// maxBackOff is how many times the goroutine doubles its rest while callers keep coming. Each look takes a core from
// a rank that spins.
const maxBackOff = 4

// helper tells the lane's goroutine when it is needed.
type helper struct {
	kick       chan struct{} // holds a token once the goroutine has something to look at
	runs       uint64        // by blocking callers
	waiters    int           // of all operations
	unattended bool          // a caller has paused, and the goroutine has not been told
	urgent     bool          // the goroutine has yet to see a new async operation
	slack      time.Duration // as the last driver left the work
	resting    time.Duration // the slack that the goroutine sleeps on, or 0
}

// demand is the work's slack, or none if somebody relies on the goroutine.
func (l *Lane) demand() time.Duration {
	slack := l.work.Slack()
	if slack != Forever && (l.helper.urgent || l.helper.waiters > 0) {
		return 0
	}
	return slack
}

// handOver follows a change to the work, and tells whoever is to carry on.
func (l *Lane) handOver() {
	l.idler.interrupt()
	if l.drivenBy == nobody {
		if l.helper.slack = l.demand(); l.helper.slack < l.helper.resting {
			l.helper.resting = 0
			l.helper.wake()
		}
	}
}

// wake has the goroutine look at the work. It needs no lock.
func (h *helper) wake() {
	select {
	case h.kick <- struct{}{}:
	default:
	}
}

// serve is the goroutine. It keeps off the links while callers keep coming, since they are quicker by themselves.
func (l *Lane) serve() {
	timer := time.NewTimer(Forever)
	defer timer.Stop()
	l.Lock()
	defer l.Unlock()
	var seen uint64
	for backOff, due := 0, false; !l.stopped; {
		quiet := l.helper.runs == seen
		if l.drivenBy == nobody {
			if slack := l.demand(); slack == 0 || slack != Forever && (quiet || due) {
				if l.drive(nil, seen) {
					_ = l.end(l)
				}
				if due = false; quiet || slack == 0 {
					backOff = 0
				}
			}
			if l.stopped {
				return
			}
		}
		switch {
		case l.drivenBy == nobody:
			if l.helper.slack = l.demand(); l.helper.slack == 0 {
				continue
			}
		case quiet || l.helper.slack == 0 || !l.preemptible: // that caller hands over when it leaves
			l.helper.slack = Forever
		}
		seen, l.helper.resting = l.helper.runs, l.helper.slack
		rest := l.helper.slack
		if rest < Background {
			rest, backOff = rest<<backOff, min(backOff+1, maxBackOff)
		}
		timer.Reset(rest)
		l.Unlock()
		select {
		case <-l.helper.kick:
			due = false
		case <-timer.C:
			due = true
		}
		l.Lock()
		l.helper.resting = 0
	}
}
