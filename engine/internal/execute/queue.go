package execute

import (
	"errors"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/driver"
	"silvic-net/engine/internal/fifo"
	"silvic-net/engine/internal/wait"
)

// ErrSecondCaller refuses a blocking call while another is under way.
var ErrSecondCaller = errors.New("another thread is in a call on this group")

// resumeWithin is how long a paused call waits for its caller before it goes on without.
const resumeWithin = 2 * time.Millisecond

// request is a call from its submission to its end.
type request struct {
	plan call.Plan
	op   driver.Op
}

// Queue owns the order of a group's collectives. Any goroutine may call its methods.
type Queue struct {
	lane        *driver.Lane // whose lock guards the rest
	runner      *Runner      // used without that lock, by the thread that drives
	rank, world int

	counting bool     // set-up is over, whose own calls all have the number 0
	numbered uint64   // calls so far, refused ones included
	current  *request // the one that has the runner
	waiting  fifo.Queue[*request]
	timer    driver.Timer
	blocking request // reused, so that a blocking call allocates nothing
	inCall   bool    // its caller has yet to learn that it is over

	totals       Totals        // as of the runner's last progress
	started      time.Duration // of the call that was then unfinished, or 0
	waitedBefore time.Duration // in set-up
}

// NewQueue makes a runner the work of a lane.
func NewQueue(lane *driver.Lane, runner *Runner) *Queue {
	q := &Queue{lane: lane, runner: runner, rank: runner.topology.Rank, world: runner.topology.World}
	lane.Assign(q, false)
	return q
}

// StartCounting follows set-up's own calls, which count for nothing.
func (q *Queue) StartCounting() {
	q.lane.Lock()
	defer q.lane.Unlock()
	q.counting, q.totals, q.waitedBefore = true, Totals{}, q.lane.Waited()
	q.runner.calls, q.runner.inCalls, q.runner.traffic, q.runner.writer.WireBytes = 0, 0, Traffic{}, 0
}

// Start submits a blocking call, and runs it until the first pause.
func (q *Queue) Start(arguments *call.Arguments) (over bool, err error) {
	q.lane.Lock()
	defer q.lane.Unlock()
	if q.inCall && !q.lane.Stopped() {
		return true, ErrSecondCaller
	}
	if err := q.enqueue(&q.blocking, arguments); err != nil {
		return true, err
	}
	q.inCall = true
	q.blocking.op.Reset()
	return q.run()
}

// Resume goes on with the blocking call until the next pause.
func (q *Queue) Resume() (over bool, err error) {
	q.lane.Lock()
	defer q.lane.Unlock()
	if !q.inCall {
		return true, errors.New("there is no call to resume")
	}
	return q.run()
}

// Do runs a blocking call to its end.
func (q *Queue) Do(arguments *call.Arguments) error {
	over, err := q.Start(arguments)
	for !over {
		over, err = q.Resume()
	}
	return err
}

// Submit queues a call. Unless Submit returns an error, done is called once, when the call is over.
func (q *Queue) Submit(arguments *call.Arguments, done func(error)) error {
	r := &request{op: driver.Op{OnDone: done}}
	q.lane.Lock()
	defer q.lane.Unlock()
	err := q.enqueue(r, arguments)
	if err == nil && r == q.current {
		q.lane.Submitted()
	}
	return err
}

// Skip counts a call that was refused before it got here. It returns the group's error, if it has ended.
func (q *Queue) Skip() error {
	q.lane.Lock()
	defer q.lane.Unlock()
	if !q.lane.Stopped() {
		q.numbered++
	}
	return q.lane.Ending()
}

// Unfinished returns the number of the first call that has not completed, and whether it has been made.
func (q *Queue) Unfinished() (number uint64, made bool) {
	q.lane.Lock()
	defer q.lane.Unlock()
	if q.current != nil {
		return q.current.plan.Description.Number, true
	}
	return q.numbered + 1, false
}

// Totals returns the figures so far.
func (q *Queue) Totals() Totals {
	q.lane.Lock()
	defer q.lane.Unlock()
	totals := q.totals
	if totals.Waiting = q.lane.Waited() - q.waitedBefore; q.started != 0 {
		totals.InCalls += q.runner.watch.Elapsed() - q.started
	}
	return totals
}

// The methods below are called with the lane locked.

// enqueue gives a request the next number, which it uses up even if its arguments are refused.
func (q *Queue) enqueue(r *request, arguments *call.Arguments) error {
	if q.lane.Stopped() {
		return q.lane.Ending()
	}
	if q.counting {
		q.numbered++
	}
	switch err := r.plan.Make(arguments, q.numbered, q.rank, q.world); {
	case err != nil:
		r.plan = call.Plan{}
		return err
	case q.current != nil:
		q.waiting.Push(r)
	default:
		q.current, q.timer.Timeout = r, r.plan.Timeout
		q.lane.Count(&q.timer, 1, 1)
	}
	return nil
}

func (q *Queue) run() (over bool, err error) {
	over, err = q.lane.Run(&q.blocking.op)
	q.inCall = !over
	return over, err
}

// finish replaces the current request by the next.
func (q *Queue) finish(err error) {
	r := q.current
	if r.plan, q.current = (call.Plan{}), nil; q.waiting.Empty() {
		q.lane.Count(&q.timer, -1, -1)
	} else {
		q.current = q.waiting.Pop()
		q.timer.Timeout = q.current.plan.Timeout
	}
	q.lane.Finish(&r.op, err)
}

// Advance implements [driver.Work].
func (q *Queue) Advance(*driver.Op) bool {
	if q.current == nil {
		return false
	}
	moved, completed := q.advanceUnlocked(&q.current.plan, q.lane.Waited())
	if q.started = q.runner.started; moved {
		q.totals = q.runner.totals()
		q.lane.Progressed(&q.timer)
	}
	if completed {
		q.finish(nil)
	}
	return moved
}

// advanceUnlocked lets other threads submit calls while the runner folds.
func (q *Queue) advanceUnlocked(plan *call.Plan, waited time.Duration) (moved, completed bool) {
	q.lane.Unlock()
	defer q.lane.Lock()
	return q.runner.Advance(plan, waited)
}

// Block implements [driver.Work].
func (q *Queue) Block(sleeper *wait.Sleeper) (doomed bool) {
	if q.runner.halted {
		q.lane.Suspend(&q.timer)
	}
	return q.runner.block(sleeper, q.lane.Waited())
}

// Show implements [driver.Work]. The runner keeps the watch told of a collective at all times.
func (q *Queue) Show(*driver.Timer, time.Duration) {}

// Slack implements [driver.Work].
func (q *Queue) Slack() time.Duration {
	switch q.current {
	case nil:
		return driver.Forever
	case &q.blocking:
		return resumeWithin
	default:
		return 0
	}
}

// Cancel implements [driver.Work].
func (q *Queue) Cancel(ending error) {
	if q.started != 0 {
		q.totals.InCalls, q.started = q.totals.InCalls+q.runner.watch.Elapsed()-q.started, 0
	}
	for q.runner.close(q.lane.Waited()); q.current != nil; {
		q.finish(ending)
	}
}
