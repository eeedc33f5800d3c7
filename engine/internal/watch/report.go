package watch

import (
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/wire"
)

// WarnAfter is how long a call or a message waits before it logs whom it is waiting for.
var WarnAfter = time.Minute

// Post ends the group, from the notice's turn on. The notice is on its way to the neighbours when Post returns.
func (w *Watch) Post(notice wire.Notice) {
	w.feed(func(at judge.Moment) { w.machine.Post(at, notice) })
}

// Broken reports that the link with a peer failed. A verdict follows, which may name another rank.
func (w *Watch) Broken(subject judge.Subject, peer int, cause error) {
	w.feed(func(at judge.Moment) { w.machine.Broken(at, subject, peer, cause) })
}

// Diverged reports that a peer sent a frame of another call. A verdict follows.
func (w *Watch) Diverged(peer int, theirs wire.Call) {
	w.feed(func(at judge.Moment) { w.machine.Diverged(at, peer, theirs) })
}

// Stalled reports no progress for the timeout. The group ends unless the subject has Resumed first.
func (w *Watch) Stalled(subject judge.Subject, timeout time.Duration) {
	w.feed(func(at judge.Moment) { w.machine.Stalled(at, subject, timeout) })
}

// Unreachable reports that a link could not be made in some time. A verdict follows.
func (w *Watch) Unreachable(waited time.Duration, facts []wire.Fact) {
	w.feed(func(at judge.Moment) { w.machine.Unreachable(at, waited, facts) })
}

// Slow reports a long wait, whose reason is then logged.
func (w *Watch) Slow(subject judge.Subject, waited time.Duration) {
	w.feed(func(at judge.Moment) { w.machine.Slow(at, subject, waited) })
}

// Resumed withdraws a report.
func (w *Watch) Resumed(subject judge.Subject) {
	w.feed(func(judge.Moment) { w.machine.Resumed(subject) })
}

// Dialled reports the end of a dial that the watch asked for.
func (w *Watch) Dialled(dial judge.Dial, refused bool, err error) {
	w.feed(func(at judge.Moment) { w.machine.Dialled(at, dial, refused, err) })
}

// LinkFailed reports a link that could not be repaired. Unless its peer has left, a verdict follows.
func (w *Watch) LinkFailed(peer int, cause error) {
	w.feed(func(at judge.Moment) { w.machine.LinkFailed(at, peer, cause) })
}

// AllowDials lets the watch dial some ranks.
func (w *Watch) AllowDials(reach judge.Reach) {
	w.feed(func(judge.Moment) { w.machine.AllowDials(reach) })
}

// Verdict returns the notice that fails a turn, if there is one: the earliest to arrive of those for the lowest turn.
func (w *Watch) Verdict(turn uint64) (wire.Notice, bool) {
	return w.findNotice(func() (wire.Notice, bool) { return w.machine.Verdict(turn) })
}

// Fault returns the first notice that fails messages, or nil.
func (w *Watch) Fault() *wire.Notice { return w.fault.Load() }

// Left returns the notice that a rank has closed its group, if it has.
func (w *Watch) Left(rank int) (wire.Notice, bool) {
	return w.findNotice(func() (wire.Notice, bool) { return w.machine.Left(rank) })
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

// Pending returns the notice that fails the call in progress, or else the next one.
func (w *Watch) Pending() (wire.Notice, bool) {
	turn, _ := w.Unfinished()
	return w.Verdict(turn)
}

// RecoverPanic is deferred, and turns a panic into a notice.
func (w *Watch) RecoverPanic() {
	if p := recover(); p != nil {
		w.Post(failure.Internal(w.Rank, p))
	}
}
