package watch

import (
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/wire"
)

// Report gives the judge an event. Any notice that follows at once is on its way to the neighbours when Report returns.
func (w *Watch) Report(event judge.Event) {
	w.feed(func(at judge.Moment) { w.machine.Report(at, event) })
}

// RecoverPanic is deferred, and reports a panic.
func (w *Watch) RecoverPanic() {
	if p := recover(); p != nil {
		w.Report(judge.Crashed{Cause: p})
	}
}

// End is [judge.Machine.End].
func (w *Watch) End(doomed judge.Subject) (notice wire.Notice) {
	w.feed(func(at judge.Moment) { notice = w.machine.End(at, doomed) })
	return notice
}

// Verdict returns the notice that fails a turn, if there is one: the earliest to arrive of those for the lowest turn.
func (w *Watch) Verdict(turn uint64) (wire.Notice, bool) {
	return w.findNotice(func() (wire.Notice, bool) { return w.machine.Verdict(turn) })
}

// Pending returns the notice that fails the call in progress, or else the next one.
func (w *Watch) Pending() (wire.Notice, bool) {
	position := w.Position()
	return w.Verdict(position.Unfinished())
}

// HasFault reports whether there is a notice that fails messages.
func (w *Watch) HasFault() bool { return w.hasFault.Load() }

// Missed is [judge.Machine.Missed].
func (w *Watch) Missed(wait wire.Wait) (wire.Notice, bool) {
	return w.findNotice(func() (wire.Notice, bool) { return w.machine.Missed(wait) })
}

// Names reports whether any notice, for whatever turn, names a rank.
func (w *Watch) Names(rank int) bool {
	_, found := w.findNotice(func() (wire.Notice, bool) { return w.machine.Naming(rank) })
	return found
}

func (w *Watch) findNotice(find func() (wire.Notice, bool)) (wire.Notice, bool) {
	if !w.hasNotice.Load() {
		return wire.Notice{}, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return find()
}
