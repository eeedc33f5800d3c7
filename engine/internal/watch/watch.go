// Package watch tells every rank why its group ended.
//
// Each rank keeps a control connection to either neighbour, served by goroutines that run whatever the caller is
// doing. Over that ring go heartbeats, notices that end the group, and roll calls. The executor only reports what it
// sees; every failure comes back to it as a notice, the same one on all ranks.
package watch

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/wire"
)

// Config describes the rank that is watched.
type Config struct {
	Rank      int
	Roster    Roster
	Heartbeat time.Duration // how long a neighbour may be silent
	Log       *slog.Logger
	Alarm     func() // called for each new notice; it must not block
}

// Watch is one rank's part of the control ring.
type Watch struct {
	Config
	clock   clock
	tasks   sync.WaitGroup
	stop    chan struct{}
	changed chan struct{} // holds a token once there is news for the inquiry
	retime  chan struct{} // holds a token once the heartbeat interval may have changed
	noticed atomic.Bool   // whether notices has any

	positionMu sync.Mutex // apart from mu, so that a call never waits for control traffic
	position   wire.Status
	finishedAt time.Duration
	finished   uint64 // the number of the last call that completed

	mu         sync.Mutex
	closed     bool
	neighbours []*neighbour
	notices    []wire.Notice // in order of arrival, at most one for each culprit
	roll       rollCall
	inquiry    *inquiry
}

// Start starts watching. Neighbours are attached as they connect.
func Start(config Config) *Watch {
	w := &Watch{
		Config:  config,
		stop:    make(chan struct{}),
		changed: make(chan struct{}, 1),
		retime:  make(chan struct{}, 1),
	}
	w.position = wire.Status{Rank: config.Rank, Awaits: wire.Nobody}
	w.finishedAt = Monotonic()
	w.clock.tick(maxInterval)
	w.spawn(w.beat)
	w.spawn(w.investigate)
	return w
}

// spawn runs a task whose panic ends the group, not the process.
func (w *Watch) spawn(task func()) {
	w.tasks.Go(func() {
		defer func() {
			if p := recover(); p != nil {
				w.Post(w.Bug(p))
			}
		}()
		task()
	})
}

// Bug is the notice for a recovered panic.
func (w *Watch) Bug(p any) wire.Notice {
	return wire.Notice{Cause: wire.Failure, Culprit: w.Rank, Text: fmt.Sprintf("internal error on rank %d: %v", w.Rank, p)}
}

// Now is the time for which the process has been running, less any time that it was stopped.
func (w *Watch) Now() time.Duration { return w.clock.now() }

// Enter records the start of a call, and returns its turn.
func (w *Watch) Enter(call *wire.Call) uint64 {
	w.positionMu.Lock()
	defer w.positionMu.Unlock()
	p := &w.position
	p.Turn++
	p.Call, p.Inside, p.Awaits, p.Steps = *call, true, wire.Nobody, 0
	return p.Turn
}

// Await records whom the call is blocked on, or wire.Nobody, and how many steps it has done.
func (w *Watch) Await(peer int, steps uint64) {
	w.positionMu.Lock()
	defer w.positionMu.Unlock()
	w.position.Awaits, w.position.Steps = peer, steps
}

// Leave records that the call completed.
func (w *Watch) Leave(now time.Duration) {
	w.positionMu.Lock()
	defer w.positionMu.Unlock()
	w.position.Inside, w.finishedAt, w.finished = false, now, w.position.Call.Number
}

func (w *Watch) status() wire.Status {
	w.positionMu.Lock()
	defer w.positionMu.Unlock()
	status := w.position
	status.Idle = Monotonic() - w.finishedAt
	return status
}

// Unfinished returns the first turn that this rank has not completed, and the number of the last call that it has.
func (w *Watch) Unfinished() (turn, lastCall uint64) {
	w.positionMu.Lock()
	defer w.positionMu.Unlock()
	if w.position.Inside {
		return w.position.Turn, w.finished
	}
	return w.position.Turn + 1, w.finished
}

// Post ends the group, from the notice's turn on. The notice is on its way to the neighbours when Post returns.
func (w *Watch) Post(notice wire.Notice) {
	notice.Text = wire.Clip(notice.Text)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spread(notice, nil)
}

// spread records a notice and passes it on, unless it says nothing new. Notices keep their order on every path, so
// a cause reaches each rank before the departures that it brings about.
func (w *Watch) spread(notice wire.Notice, source *neighbour) {
	// Nobody can have completed a turn that this rank has not started.
	if limit := w.status().Turn + 1; notice.Turn > limit {
		notice.Turn, source = limit, nil
	}
	known := slices.IndexFunc(w.notices, func(n wire.Notice) bool { return n.Culprit == notice.Culprit })
	if w.closed || known >= 0 && w.notices[known].Turn <= notice.Turn {
		return
	}
	if known >= 0 {
		w.notices = slices.Delete(w.notices, known, known+1)
	}
	w.notices = append(w.notices, notice)
	w.broadcast(notice, source)
	w.noticed.Store(true)
	w.Alarm()
	signal(w.changed)
}

// Verdict returns the notice that fails a turn, if there is one: the earliest to arrive of those for the lowest turn.
func (w *Watch) Verdict(turn uint64) (wire.Notice, bool) {
	if !w.noticed.Load() {
		return wire.Notice{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.verdict(turn)
}

func (w *Watch) verdict(turn uint64) (verdict wire.Notice, found bool) {
	for _, n := range w.notices {
		if n.Turn <= turn && (!found || n.Turn < verdict.Turn) {
			verdict, found = n, true
		}
	}
	return verdict, found
}

// Close leaves the control ring, and returns once its goroutines have ended. It is called once.
func (w *Watch) Close() {
	w.mu.Lock()
	w.closed = true
	for _, n := range w.neighbours {
		n.hangUp()
	}
	w.mu.Unlock()
	close(w.stop)
	w.tasks.Wait()
}

func signal(token chan<- struct{}) {
	select {
	case token <- struct{}{}:
	default:
	}
}
