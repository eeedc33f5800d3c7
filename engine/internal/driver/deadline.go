package driver

import (
	"cmp"
	"time"

	"silvic-net/engine/internal/judge"
)

// reviewEvery is how often a lane that keeps moving looks at its timers.
const reviewEvery = 25 * time.Millisecond

// warnAfter is how long a call or a message waits before it logs whom it is waiting for.
const warnAfter = time.Minute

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
	driver  *Driver
	subject judge.Subject
	work    Work

	lists      Timer         // both are circles through this one
	nextReview time.Duration // by the watch's stopwatch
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
func (d *deadlines) Count(t *Timer, timedChange, awaitedChange int) {
	if t.counts[timed]+timedChange == 0 {
		d.Progressed(t)
	}
	d.count(t, timed, timedChange)
	d.count(t, awaited, awaitedChange)
}

// Subject is the part of the rank's work that the lane runs.
func (d *deadlines) Subject() judge.Subject { return d.subject }

// Awaited reports whether somebody waits for any operation.
func (d *deadlines) Awaited() bool { return d.first(awaited) != nil }

// Progressed restarts a timer's clock.
func (d *deadlines) Progressed(t *Timer) {
	if t.since != 0 {
		d.restart(t)
	}
}

func (d *deadlines) restart(t *Timer) {
	t.since, t.warned = 0, false
	t.remove(timed)
	d.append(t, timed)
	if t == d.shown && d.inquiry != fault {
		d.show(nil, 0)
	}
}

// Suspend follows a fault that the work has found in a timer's operations. The watch's verdict takes the deadlines' place.
func (d *deadlines) Suspend(t *Timer) {
	now := d.driver.Watch.Now()
	d.work.Show(t, now-cmp.Or(t.since, now))
	d.shown, d.inquiry = t, fault
}

// Suspended reports whether the lane awaits such a verdict.
func (d *deadlines) Suspended() bool { return d.inquiry == fault }

func (d *deadlines) show(t *Timer, waited time.Duration) {
	if t != d.shown && d.inquiry != none {
		d.driver.Watch.Report(judge.Resumed{Subject: d.subject})
		d.inquiry = none
	}
	if t != nil || d.shown != nil {
		d.work.Show(t, waited)
	}
	d.shown = t
}

// review tells the watch what this rank waits for, and when that has gone on too long. It returns how long a sleep
// may last before the next review.
func (d *deadlines) review(monotonic time.Duration) time.Duration {
	d.nextReview = monotonic + reviewEvery
	oldest, w := d.first(timed), d.driver.Watch
	if oldest == nil || d.inquiry >= stalled {
		return Forever
	}
	now := max(w.Now(), 1)
	for t := d.lists.previous[timed]; t != &d.lists && t.since == 0; t = t.previous[timed] {
		t.since = now
	}
	waited, timeout := now-oldest.since, cmp.Or(oldest.Timeout, d.driver.Timeout())
	switch t := d.first(awaited); {
	case waited >= timeout:
		d.show(oldest, waited)
		d.inquiry = stalled
		w.Report(judge.Stalled{Subject: d.subject, Timeout: timeout})
		return Forever
	case t == nil || now-t.since < reviewEvery: // the rank is in its own code, or is getting on
		d.show(nil, 0)
	default:
		if d.show(t, now-t.since); now-t.since >= warnAfter && !t.warned {
			t.warned, d.inquiry = true, slow
			w.Report(judge.Slow{Subject: d.subject, Waited: now - t.since})
		}
	}
	return min(timeout-waited, max(waited/2, reviewEvery), idlePauseEvery)
}
