package watch

import (
	"sync"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/wire"
)

// position is how far this rank has got. It has a lock of its own, so that a call never waits for control traffic.
type position struct {
	mu sync.Mutex
	judge.Position
	finishedAt   time.Duration // by Monotonic
	lastFinished uint64        // the number of the last call that completed
}

// Enter records the start of a call, and returns its turn.
func (w *Watch) Enter(call *wire.Call) uint64 {
	p := &w.position
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Turn++
	p.Call, p.Inside, p.Awaits, p.Steps = *call, true, wire.Nobody, 0
	return p.Turn
}

// Await records whom the call is blocked on, or wire.Nobody, and how many steps it has done.
func (w *Watch) Await(peer int, steps uint64) {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	w.position.Awaits, w.position.Steps = peer, steps
}

// AwaitMessage records the message that holds this rank up, or nil.
func (w *Watch) AwaitMessage(wait *wire.Wait) {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	w.position.Wait = wait
}

// Leave records that the call completed.
func (w *Watch) Leave(now time.Duration) {
	p := &w.position
	p.mu.Lock()
	p.Inside, p.finishedAt, p.lastFinished = false, now, p.Call.Number
	p.mu.Unlock()
}

func (w *Watch) moment() judge.Moment {
	at := judge.Moment{Now: w.Now()}
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	at.Position = w.position.Position
	at.Position.Idle = Monotonic() - w.position.finishedAt
	return at
}

// Unfinished returns the first turn that this rank has not completed, and the number of the last call that it has.
func (w *Watch) Unfinished() (turn, lastCall uint64) {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	return w.position.Unfinished(), w.position.lastFinished
}

// LastFinished is when this rank last completed a call, or else joined, by Monotonic.
func (w *Watch) LastFinished() time.Duration {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	return w.position.finishedAt
}
