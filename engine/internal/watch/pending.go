package watch

import "silvic-net/engine/internal/wire"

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
