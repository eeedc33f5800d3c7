package bridge

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"silvic-net/engine"
)

// queue runs a group's async calls in order, on a goroutine that never needs the GIL.
type queue struct {
	active   atomic.Bool
	deferred atomic.Pointer[engine.Call] // a blocking call that waits for the queue to drain

	mu      sync.Mutex
	calls   []*engine.Call // nil stands for a refused call
	results []error        // that Python has yet to collect
	changed chan struct{}  // closed when there is a result, or the queue has drained
}

// keep copies a call, with a shape that outlives the shim's hold on it.
func keep(call engine.Call) *engine.Call {
	call.Shape = slices.Clone(call.Shape)
	return &call
}

func (g *group) enqueue(call *engine.Call) {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls = append(q.calls, call)
	if !q.active.Swap(true) {
		go g.drain()
	}
}

func (g *group) drain() {
	q := &g.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.calls) > 0 {
		call := q.calls[0]
		q.calls = q.calls[1:]
		q.mu.Unlock()
		err := g.complete(call)
		q.mu.Lock()
		if call != nil {
			q.results = append(q.results, err)
		}
		q.active.Store(len(q.calls) > 0)
		if q.changed != nil {
			close(q.changed)
			q.changed = nil
		}
	}
}

func (g *group) complete(call *engine.Call) (err error) {
	defer survive(&err)
	if call == nil {
		return g.Skip()
	}
	progress, err := g.Start(call)
	for err == nil && !progress.Done {
		progress, err = g.Resume(nil)
	}
	return err
}

// await reports whether a condition, which runs under the lock, holds now or after a short wait for news.
func (q *queue) await(condition func() bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if condition() {
		return true
	}
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	changed := q.changed
	q.mu.Unlock()
	select {
	case <-changed:
	case <-time.After(pauseEvery):
	}
	q.mu.Lock()
	return condition()
}

// startAfterQueue holds a blocking call back until the async ones before it are done.
func (g *group) startAfterQueue(call *engine.Call) int64 {
	if !g.queue.deferred.CompareAndSwap(nil, call) {
		g.Abort("two of its threads made calls at once")
		return ticketFor(errors.New("another thread is in a call on this group, which is now aborted"), engine.Usage)
	}
	return g.startDeferred()
}

func (g *group) startDeferred() int64 {
	if !g.queue.await(func() bool { return !g.queue.active.Load() }) {
		return status(engine.Progress{}, nil)
	}
	if call := g.queue.deferred.Swap(nil); call != nil {
		return status(g.Start(call))
	}
	return status(g.Resume(nil)) // which gives the abort that dropped the call
}

// Collect waits a moment for the oldest async call whose result has not been taken.
func Collect(handle int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	if !ok {
		return closedTicket()
	}
	var err error
	q := &g.queue
	found := q.await(func() bool {
		if len(q.results) == 0 {
			return false
		}
		err, q.results = q.results[0], q.results[1:]
		return true
	})
	return status(engine.Progress{Done: found}, err)
}
