package driver

import (
	"cmp"
	"time"

	"silvic-net/engine/internal/watch"
)

// reviewEvery is how often a lane that keeps moving looks at its timers.
const reviewEvery = 25 * time.Millisecond

// A timer is in up to two of its lane's lists.
const (
	timed   = iota // its clock runs. This list is in order of the last progress.
	awaited        // it holds its rank up
)

// Timer times some operations that take turns, so that the progress of one counts for all.
type Timer struct {
	Owner   any           // the work's own record
	Timeout time.Duration // or 0 for the group's

	counts         [2]int // of the operations that put it in each list
	previous, next [2]*Timer
	since          time.Duration // by the watch's clock, the first review since its last progress; or 0
	warned         bool
}

// Awaited reports whether somebody waits for any of its operations.
func (t *Timer) Awaited() bool { return t.counts[awaited] > 0 }

// inquiry is what the watch has been asked to explain.
type inquiry uint8

const (
	none inquiry = iota
	slow
	stalled
	fault // which the work has reported, and which no progress withdraws
)

// deadlines are a lane's timers. Progress reads no clock: it only sends a timer to the back, and a review stamps it.
type deadlines struct {
	lists      Timer         // both are circles through this one
	nextReview time.Duration // by watch.Monotonic
	shown      *Timer
	inquiry    inquiry // into that one
}

func (d *deadlines) init() {
	d.lists.previous, d.lists.next = [2]*Timer{&d.lists, &d.lists}, [2]*Timer{&d.lists, &d.lists}
}

func (d *deadlines) first(list int) *Timer {
	if t := d.lists.next[list]; t != &d.lists {
		return t
	}
	return nil
}

func (d *deadlines) append(t *Timer, list int) {
	last := d.lists.previous[list]
	t.previous[list], t.next[list], last.next[list], d.lists.previous[list] = last, &d.lists, t, t
}

func (t *Timer) remove(list int) {
	t.previous[list].next[list], t.next[list].previous[list] = t.next[list], t.previous[list]
}

func (d *deadlines) count(t *Timer, list, change int) {
	before := t.counts[list]
	if t.counts[list] += change; before == 0 && change > 0 {
		d.append(t, list)
	} else if t.counts[list] == 0 && change < 0 {
		t.remove(list)
	}
}

// Count changes how many of a timer's operations are under the timeout, and how many of those are being waited for. The
// clock starts afresh whenever the first number has been 0.
func (l *Lane) Count(t *Timer, timedChange, awaitedChange int) {
	if t.counts[timed]+timedChange == 0 {
		l.Progressed(t)
	}
	l.count(t, timed, timedChange)
	l.count(t, awaited, awaitedChange)
}

// Awaited reports whether somebody waits for any operation.
func (l *Lane) Awaited() bool { return l.first(awaited) != nil }

// Progressed restarts a timer's clock.
func (l *Lane) Progressed(t *Timer) {
	if t.since != 0 {
		l.restart(t)
	}
}

func (l *Lane) restart(t *Timer) {
	t.since, t.warned = 0, false
	t.remove(timed)
	l.append(t, timed)
	if t == l.shown && l.inquiry != fault {
		l.show(nil, 0)
	}
}

// Suspend follows a fault that the work has found in a timer's operations. The watch's verdict takes the deadlines' place.
func (l *Lane) Suspend(t *Timer) {
	now := l.driver.Watch.Now()
	l.work.Show(t, now-cmp.Or(t.since, now))
	l.shown, l.inquiry = t, fault
}

// Suspended reports whether the lane awaits such a verdict.
func (l *Lane) Suspended() bool { return l.inquiry == fault }

func (l *Lane) show(t *Timer, waited time.Duration) {
	if t != l.shown && l.inquiry != none {
		l.driver.Watch.Resumed(l.subject)
		l.inquiry = none
	}
	if t != nil || l.shown != nil {
		l.work.Show(t, waited)
	}
	l.shown = t
}

// sparedFor is how long a call that a fault has spared may go without progress. It may be waiting for a frozen rank
// whose neighbours have failed already, and so no longer report its silence.
const sparedFor = 5 * time.Second

// review tells the watch what this rank waits for, and when that has gone on too long. It returns how long a sleep
// may last before the next review.
func (l *Lane) review(monotonic time.Duration) time.Duration {
	l.nextReview = monotonic + reviewEvery
	oldest, w := l.first(timed), l.driver.Watch
	if oldest == nil || l.inquiry >= stalled {
		return Forever
	}
	now := max(w.Now(), 1)
	for t := l.lists.previous[timed]; t != &l.lists && t.since == 0; t = t.previous[timed] {
		t.since = now
	}
	waited, timeout := now-oldest.since, cmp.Or(oldest.Timeout, l.driver.Timeout())
	if fault := w.Fault(); fault != nil && waited >= sparedFor {
		notice := *fault
		notice.Turn = 0
		w.Post(notice)
	}
	switch t := l.first(awaited); {
	case waited >= timeout:
		l.show(oldest, waited)
		l.inquiry = stalled
		w.Stalled(l.subject, timeout)
		return Forever
	case t == nil || now-t.since < reviewEvery: // the rank is in its own code, or is getting on
		l.show(nil, 0)
	default:
		if l.show(t, now-t.since); now-t.since >= watch.WarnAfter && !t.warned {
			t.warned, l.inquiry = true, slow
			w.Slow(l.subject, now-t.since)
		}
	}
	return min(timeout-waited, max(waited/2, reviewEvery), idlePauseEvery)
}
