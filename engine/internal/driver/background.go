package driver

import "time"

// maxBackOff is how many times the goroutine doubles its rest while callers keep coming. Each look takes a core from
// a rank that spins.
const maxBackOff = 4

// demand is the work's slack, or none if somebody relies on the goroutine.
func (l *Lane) demand() time.Duration {
	slack := l.work.Slack()
	if slack != Forever && (l.urgent || l.waiters > 0) {
		return 0
	}
	return slack
}

// handOver follows a change to the work, and tells whoever is to carry on.
func (l *Lane) handOver() {
	l.interruptPoll()
	if l.drivenBy == nobody {
		if l.slack = l.demand(); l.slack < l.resting {
			l.resting = 0
			l.kickGoroutine()
		}
	}
}

func (l *Lane) kickGoroutine() {
	select {
	case l.kick <- struct{}{}:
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
		quiet := l.runs == seen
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
			if l.slack = l.demand(); l.slack == 0 {
				continue
			}
		case quiet || l.slack == 0 || !l.preemptible: // that caller hands over when it leaves
			l.slack = Forever
		}
		seen, l.resting = l.runs, l.slack
		rest := l.slack
		if rest < Background {
			rest, backOff = rest<<backOff, min(backOff+1, maxBackOff)
		}
		timer.Reset(rest)
		l.Unlock()
		select {
		case <-l.kick:
			due = false
		case <-timer.C:
			due = true
		}
		l.Lock()
		l.resting = 0
	}
}
