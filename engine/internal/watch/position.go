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
	finishedAt time.Duration // by the stopwatch
	blockedAt  time.Duration // by the clock
}

// Enter records the start of a call, and returns its turn.
func (w *Watch) Enter(call *wire.Call) uint64 {
	p := &w.position
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Turn++
	p.Call, p.Inside, p.Awaits, p.SendsTo, p.Steps = *call, true, wire.Nobody, wire.Nobody, 0
	return p.Turn
}

// Await records whom the call is blocked on to receive and to send, either of which may be wire.Nobody, and how many steps
// it has done.
func (w *Watch) Await(from, to int, steps uint64) {
	now, p := w.Now(), &w.position
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Awaits == wire.Nobody {
		p.blockedAt = now
	}
	if p.Awaits, p.SendsTo, p.Steps = from, to, steps; from == wire.Nobody {
		p.Awaits = to
	}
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
	p.Inside, p.finishedAt, p.LastFinished = false, now, p.Call.Number
	p.mu.Unlock()
}

func (w *Watch) moment() judge.Moment {
	at := judge.Moment{Now: w.Now()}
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	at.Position = w.position.Position
	at.Position.Idle = w.Elapsed() - w.position.finishedAt
	if at.Position.Awaits != wire.Nobody {
		at.Position.Blocked = at.Now - w.position.blockedAt
	}
	return at
}

// Position returns how far this rank has got, without the times.
func (w *Watch) Position() judge.Position {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	return w.position.Position
}

// FinishedAt is when this rank last completed a call, or else joined.
func (w *Watch) FinishedAt() time.Time {
	w.position.mu.Lock()
	defer w.position.mu.Unlock()
	return w.origin.Add(w.position.finishedAt)
}
