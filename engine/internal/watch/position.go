package watch

import (
	"sync"
	"time"

	"silvic-net/engine/internal/wire"
)

// position is how far this rank has got. It has a lock of its own, so that a call never waits for control traffic.
type position struct {
	mu           sync.Mutex
	status       wire.Status
	finishedAt   time.Duration // by Monotonic
	lastFinished uint64        // the number of the last call that completed
}

// Enter records the start of a call, and returns its turn.
func (w *Watch) Enter(call *wire.Call) uint64 {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	p := &w.position.status
	p.Turn++
	p.Call, p.Inside, p.Awaits, p.Steps = *call, true, wire.Nobody, 0
	return p.Turn
}

// Await records whom the call is blocked on, or wire.Nobody, and how many steps it has done.
func (w *Watch) Await(peer int, steps uint64) {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	w.position.status.Awaits, w.position.status.Steps = peer, steps
}

// Leave records that the call completed.
func (w *Watch) Leave(now time.Duration) {
	w.position.mu.Lock()
	p := &w.position
	p.status.Inside, p.finishedAt, p.lastFinished = false, now, p.status.Call.Number
	w.position.mu.Unlock()
}

func (w *Watch) status() wire.Status {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	status := w.position.status
	status.Idle = Monotonic() - w.position.finishedAt
	return status
}

// Unfinished returns the first turn that this rank has not completed, and the number of the last call that it has.
func (w *Watch) Unfinished() (turn, lastCall uint64) {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	if w.position.status.Inside {
		return w.position.status.Turn, w.position.lastFinished
	}
	return w.position.status.Turn + 1, w.position.lastFinished
}
