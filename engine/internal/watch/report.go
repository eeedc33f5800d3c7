package watch

import (
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/wire"
)

// Post ends the group, from the notice's turn on. The notice is on its way to the neighbours when Post returns.
func (w *Watch) Post(notice wire.Notice) {
	w.feed(func(at judge.Moment) { w.machine.Post(at, notice) })
}

// Broken reports that the link with a peer failed. A verdict follows, which may name another rank.
func (w *Watch) Broken(peer int, cause error) {
	w.feed(func(at judge.Moment) { w.machine.Broken(at, peer, cause) })
}

// Diverged reports that a peer sent a frame of another call. A verdict follows.
func (w *Watch) Diverged(peer int, theirs wire.Call) {
	w.feed(func(at judge.Moment) { w.machine.Diverged(at, peer, theirs) })
}

// Stalled reports that the call has made no progress for its timeout. The group ends unless it Resumed first.
func (w *Watch) Stalled(timeout time.Duration) {
	w.feed(func(at judge.Moment) { w.machine.Stalled(at, timeout) })
}

// Unreachable reports that a link could not be made in some time. A verdict follows.
func (w *Watch) Unreachable(waited time.Duration, text string) {
	w.feed(func(at judge.Moment) { w.machine.Unreachable(at, waited, text) })
}

// Slow reports a long wait, whose reason is then logged.
func (w *Watch) Slow(waited time.Duration) {
	w.feed(func(at judge.Moment) { w.machine.Slow(at, waited) })
}

// Resumed withdraws a report of Stalled or Slow.
func (w *Watch) Resumed() {
	w.feed(func(judge.Moment) { w.machine.Resumed() })
}

// Verdict returns the notice that fails a turn, if there is one: the earliest to arrive of those for the lowest turn.
func (w *Watch) Verdict(turn uint64) (wire.Notice, bool) {
	if !w.hasNotice.Load() {
		return wire.Notice{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.machine.Verdict(turn)
}

// Names reports whether any notice, for whatever turn, names a rank.
func (w *Watch) Names(rank int) bool {
	if !w.hasNotice.Load() {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.machine.Names(rank)
}

// Pending returns the notice that fails the call in progress, or else the next one.
func (w *Watch) Pending() (wire.Notice, bool) {
	turn, _ := w.Unfinished()
	return w.Verdict(turn)
}

// RecoverPanic is deferred, and turns a panic into a notice.
func (w *Watch) RecoverPanic() {
	if p := recover(); p != nil {
		w.Post(w.Bug(p))
	}
}
