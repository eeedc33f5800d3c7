package driver

import (
	"math"
	"sync"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/wait"
)

// Work is one kind of a group's work. Its methods are called with its lane locked.
type Work interface {
	// Advance moves what it can in a moment, and reports whether anything moved. It may keep to what the focus needs,
	// unless that is nil. In a lane that is not preemptible, it may let go of the lock meanwhile.
	Advance(focus *Op) bool
	// Block follows an Advance that had no focus and moved nothing. It reports whether a notice dooms an operation.
	// If none does, it adds the links that the work waits for to the sleeper. It may finish async operations.
	Block(sleeper *wait.Sleeper) (doomed bool)
	// Show makes the operations of a timer this rank's answer to roll calls. A nil timer takes that back.
	Show(t *Timer, waited time.Duration)
	// Slack is how long the work may be left alone in the hope that a caller comes to drive it.
	Slack() time.Duration
	// Cancel finishes every operation with the error that ended the group.
	Cancel(ending error)
}

// Some values of [Work.Slack].
const (
	Background = 50 * time.Millisecond        // no operation is unfinished, so the goroutine does not spin
	Forever    = time.Duration(math.MaxInt64) // there is nothing to do
)

// Op is the driver's part of a collective, or of a send and a receive, from its start to its end.
type Op struct {
	Owner  any         // the work's own record
	OnDone func(error) // takes the outcome of an async operation, under the lane's lock

	outcome  error
	finished bool
	slept    bool // it has moved nothing since its caller last slept
	waiters  int  // threads that wait for it, and leave the driving to others
	over     chan struct{}
	timer    *time.Timer
}

// Reset readies a blocking operation for another use.
func (op *Op) Reset() { op.outcome, op.finished, op.slept = nil, false, false }

// role says who drives a lane.
type role uint8

const (
	nobody role = iota
	caller
	goroutine
)

// Lane runs one kind of work. Its lock guards that work too. Unless they say otherwise, its methods are called with
// the lock held.
type Lane struct {
	sync.Mutex
	deadlines // which also have the driver and the work
	crew
	helper helper
	idler  idler
}

// crew is the threads that drive a lane.
type crew struct {
	preemptible bool
	drivenBy    role
	inside      int // threads in drive, which include a goroutine that was preempted and has yet to notice
	stopped     bool
	left        sync.Cond // signals that a thread has left drive, once the lane is stopped
}

func newLane(d *Driver, subject judge.Subject, poller network.Poller) *Lane {
	l := &Lane{helper: helper{kick: make(chan struct{}, 1), slack: Forever}}
	l.driver, l.subject, l.left.L = d, subject, l
	l.idler.sleeper = wait.Sleeper{Poller: poller, Held: l}
	l.init()
	return l
}

// Assign gives the lane its work, before the driver starts. In a preemptible lane, a blocking caller takes over from
// the goroutine at any time.
func (l *Lane) Assign(work Work, preemptible bool) { l.work, l.preemptible = work, preemptible }

// Wake has the work looked at, after a notice or a new link. It needs no lock, and never blocks.
func (l *Lane) Wake() {
	l.idler.sleeper.Poller.Wake()
	l.helper.wake()
}

// Stopped reports whether the group is ending. The work must then leave its links alone.
func (l *Lane) Stopped() bool { return l.stopped }

// Ending returns the error that ended the group, or nil. It lets go of the lock until the group holds nothing more.
func (l *Lane) Ending() error {
	if !l.stopped {
		return nil
	}
	return l.end(nil)
}

// Waited is the time so far in which nothing could move.
func (l *Lane) Waited() time.Duration { return l.idler.waited }

// Run works on a blocking operation, or waits for it, until it is over or it is time for a pause. After a pause, the
// caller must run it again. Its buffers are in use until it is over, pauses included.
func (l *Lane) Run(op *Op) (over bool, err error) {
	switch l.helper.runs, l.helper.unattended = l.helper.runs+1, false; {
	case op.finished || l.stopped:
	case l.drivenBy == nobody || l.drivenBy == goroutine && l.preemptible:
		if l.drive(op, 0) {
			_ = l.end(l)
		}
	default:
		l.park(op)
	}
	if !op.finished && l.stopped {
		_ = l.end(nil) // which finishes it
	}
	// A caller that has slept through to a pause is nearly always back at once, and to wake the goroutine costs CPU.
	if l.helper.unattended = !op.finished && op.slept && l.driver.Timeout() >= lazyFrom; !l.helper.unattended {
		l.handOver()
	}
	return op.finished, op.outcome
}

// Submitted follows the start of an async operation.
func (l *Lane) Submitted() {
	l.helper.urgent = true
	l.handOver()
}

// Await counts a thread that starts (1) or stops (-1) waiting for an operation that it does not drive.
func (l *Lane) Await(op *Op, change int) {
	op.waiters, l.helper.waiters = op.waiters+change, l.helper.waiters+change
	l.handOver()
}

// Finish completes an operation.
func (l *Lane) Finish(op *Op, err error) {
	op.finished, op.outcome = true, err
	waiters := op.waiters
	op.waiters, l.helper.waiters = 0, l.helper.waiters-waiters
	if op.OnDone != nil {
		op.OnDone(err)
	} else if waiters > 0 {
		op.over <- struct{}{}
	}
}

// park waits until another thread has finished an operation, or until it is time for a pause.
func (l *Lane) park(op *Op) {
	if op.over == nil {
		op.over, op.timer = make(chan struct{}, 1), time.NewTimer(pauseEvery)
	}
	op.timer.Reset(pauseEvery)
	l.Await(op, 1)
	l.Unlock()
	select {
	case <-op.over:
	case <-op.timer.C:
	}
	op.timer.Stop()
	l.Lock()
	if !op.finished {
		l.Await(op, -1)
	} else if len(op.over) > 0 {
		<-op.over
	}
}

func (l *Lane) end(failed *Lane) error {
	l.Unlock()
	defer l.Lock()
	return l.driver.end(failed)
}

// stop takes the lock itself, and returns once no thread drives the lane.
func (l *Lane) stop() {
	l.Lock()
	defer l.Unlock()
	l.stopped = true
	for l.Wake(); l.inside > 0; {
		l.left.Wait()
	}
}
