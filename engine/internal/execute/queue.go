package execute

import (
	"errors"
	"sync"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/wire"
)

// ErrSecondCaller refuses a blocking call while another is under way.
var ErrSecondCaller = errors.New("another thread is in a call on this group")

// Ending is the error of the call that a group failed in, and of all later ones.
type Ending struct {
	Notice wire.Notice
	Number uint64 // of the first call that did not complete, or 0 if a message failed first
}

func (e *Ending) Error() string { return e.Notice.Text }

// request is a call from its submission to its end.
type request struct {
	plan call.Plan
	done func(error)
}

// callerState says where the one blocking call is.
//
//	absent ──Start, queue empty──> running ──────────────────────────> absent
//	   └─────Start, queue in use─> queued ──the goroutine has run it─> absent
type callerState uint8

const (
	absent callerState = iota
	running
	queued
)

// Queue owns the order of a group's collectives. Any goroutine may call its methods.
type Queue struct {
	runner      *Runner
	rank, world int
	release     func(*Ending) // frees what the group holds
	released    chan struct{} // closed once that is done
	outcome     chan error    // of a blocking call that was queued

	mu        sync.Mutex
	numbered  uint64     // calls so far, refused ones included
	current   *request   // the one that has the runner
	waiting   []*request // behind it
	blocking  request    // reused, so that a blocking call allocates nothing
	caller    callerState
	inRunner  bool // a goroutine is in the runner right now, with the call's buffers
	stopping  bool // that goroutine must end the group when it comes out
	byMessage bool // a message has failed
	ending    *Ending
	totals    Totals // as of the last time that the runner was left
}

// NewQueue takes over a runner. It calls release once, when the group ends.
func NewQueue(runner *Runner, release func(*Ending)) *Queue {
	runner.totals, runner.waiter.total, runner.writer.WireBytes = Totals{}, 0, 0 // set-up's own calls do not count
	q := &Queue{
		runner: runner, rank: runner.topology.Rank, world: runner.topology.World,
		release: release, released: make(chan struct{}), outcome: make(chan error, 1),
	}
	q.blocking.done = func(err error) { q.outcome <- err }
	return q
}

// Start submits a blocking call, and works on it or waits for it until the first pause.
func (q *Queue) Start(arguments *call.Arguments) (done bool, err error) {
	q.mu.Lock()
	switch {
	case q.ending != nil:
		return false, q.unlockEnded()
	case q.caller != absent:
		q.mu.Unlock()
		return false, ErrSecondCaller
	}
	if err := q.number(&q.blocking, arguments); err != nil {
		q.mu.Unlock()
		return false, err
	}
	if q.current == nil {
		q.caller, q.current = running, &q.blocking
		return q.runBlocking()
	}
	q.caller, q.waiting = queued, append(q.waiting, &q.blocking)
	q.mu.Unlock()
	return q.awaitOutcome()
}

// Resume goes on with the blocking call until the next pause.
func (q *Queue) Resume() (done bool, err error) {
	q.mu.Lock()
	switch {
	case q.caller == queued:
		q.mu.Unlock()
		return q.awaitOutcome()
	case q.ending != nil:
		return false, q.unlockEnded()
	case q.caller == absent || q.inRunner:
		q.mu.Unlock()
		return false, errors.New("there is no call to resume")
	}
	return q.runBlocking()
}

// Submit queues a call. Unless Submit returns an error, done is called once, when the call is over.
func (q *Queue) Submit(arguments *call.Arguments, done func(error)) error {
	r := &request{done: done}
	q.mu.Lock()
	if q.ending != nil {
		return q.unlockEnded()
	}
	defer q.mu.Unlock()
	if err := q.number(r, arguments); err != nil {
		return err
	}
	if q.current == nil {
		q.current = r
		go q.work()
	} else {
		q.waiting = append(q.waiting, r)
	}
	return nil
}

// Skip counts a call that was refused before it got here. It returns the group's ending, if there is one.
func (q *Queue) Skip() error {
	q.mu.Lock()
	if q.ending != nil {
		return q.unlockEnded()
	}
	q.numbered++
	q.mu.Unlock()
	return nil
}

// Stop ends the group over the notice that the caller has posted. When it returns, no call's buffers are in use.
func (q *Queue) Stop(byMessage bool) {
	q.mu.Lock()
	q.byMessage = q.byMessage || byMessage && !q.stopping
	if q.stopping = true; q.ending == nil && !q.inRunner {
		q.end()
	}
	_ = q.unlockEnded()
}

// Totals returns the figures so far.
func (q *Queue) Totals() Totals {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.totals
}

// The methods below are called with mu held.

// number gives a request the next number, which it uses up even if its arguments are refused.
func (q *Queue) number(r *request, arguments *call.Arguments) error {
	q.numbered++
	err := r.plan.Make(arguments, q.numbered, q.rank, q.world)
	if err != nil {
		r.plan = call.Plan{}
	}
	return err
}

// runBlocking releases mu.
func (q *Queue) runBlocking() (done bool, err error) {
	state := q.run()
	if state == Completed {
		q.caller = absent
		q.moveUp()
	}
	if state == Failed || q.stopping {
		if q.end(); state != Completed {
			return false, q.unlockEnded()
		}
	} else if state == Completed && q.current != nil {
		go q.work()
	}
	q.mu.Unlock()
	return state == Completed, nil
}

// run has the runner work on the current request, without mu, until it pauses or is over.
func (q *Queue) run() State {
	plan := &q.current.plan
	q.inRunner = true
	q.mu.Unlock()
	state := q.runner.Run(plan)
	q.mu.Lock()
	q.inRunner, q.totals = false, q.runner.totals
	return state
}

// moveUp replaces the current request, which has completed, by the next.
func (q *Queue) moveUp() {
	q.current.plan, q.current = call.Plan{}, nil
	if len(q.waiting) > 0 {
		q.current, q.waiting[0] = q.waiting[0], nil
		q.waiting = q.waiting[1:]
	}
}

// end turns the pending notice into the error of every unfinished call and all later ones. It lets go of mu meanwhile.
func (q *Queue) end() {
	q.ending = &Ending{Notice: q.cause(), Number: q.numbered + 1}
	unfinished := q.waiting
	if q.current != nil {
		q.ending.Number = q.current.plan.Description.Number
		if q.caller != running {
			unfinished = append([]*request{q.current}, unfinished...)
		}
	}
	if q.byMessage {
		q.ending.Number = 0
	}
	q.current, q.waiting, q.blocking.plan = nil, nil, call.Plan{}
	q.mu.Unlock()
	q.release(q.ending)
	for _, r := range unfinished {
		r.done(q.ending)
	}
	close(q.released)
	q.mu.Lock()
}

// cause picks the notice that ends the group here.
func (q *Queue) cause() wire.Notice {
	w := q.runner.watch
	if fault := w.Fault(); fault != nil && q.stopping {
		return *fault
	}
	notice, _ := w.Pending()
	if notice.Departure == wire.Left && !q.stopping {
		// This rank goes too, because it missed that one. Whoever awaits a message from here must learn why.
		notice.Departure = wire.Stayed
		w.Post(notice)
	}
	return notice
}

// unlockEnded releases mu, and returns the ending once the group has let go of all that it held.
func (q *Queue) unlockEnded() error {
	q.mu.Unlock()
	<-q.released
	return q.ending
}

// The methods below take mu themselves.

// work runs requests until there are none.
func (q *Queue) work() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.current != nil {
		r, state := q.current, q.run()
		if state == Completed {
			q.moveUp()
			r.done(nil)
		}
		if state == Failed || q.stopping {
			q.end()
		}
	}
}

func (q *Queue) awaitOutcome() (done bool, err error) {
	select {
	case <-time.After(pauseEvery):
		return false, nil
	case err = <-q.outcome:
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.caller = absent
	return err == nil, err
}
