package mailbox

import (
	"time"

	"silvic-net/engine/internal/driver"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/wire"
)

const (
	// fullPassEvery is how often a caller tries all links and not its own alone, while other requests are unfinished.
	fullPassEvery = 8
	// standingSlack is how long requests that only wait for their peers are left alone between blocking calls.
	standingSlack = time.Millisecond
)

// Advance implements [driver.Work].
func (b *Mailbox) Advance(focus *driver.Op) (moved bool) {
	if focus == nil {
		return b.pass()
	}
	x := focus.Owner.(*Exchange)
	sends, receives, to, from := x.send.exchange != nil, x.receive.exchange != nil, x.send.peer, x.receive.peer
	if b.passes++; receives && from == wire.Nobody || b.open > x.open && b.passes%fullPassEvery == 0 {
		return b.pass()
	}
	b.adoptLinks()
	if sends {
		moved = b.serve(b.peers[to])
	}
	return receives && (!sends || from != to) && b.serve(b.peers[from]) || moved
}

// Block implements [driver.Work].
func (b *Mailbox) Block(sleeper *wait.Sleeper) (doomed bool) {
	if b.open > 0 && b.troubled.Load() {
		if b.Watch.HasFault() {
			b.halted = true
			return true
		}
		b.reportStranded()
	}
	for _, p := range b.active {
		if p.in != nil && p.inErr == nil && !b.halted {
			sleeper.Add(p.in)
		}
		if p.blocked() && !b.halted {
			sleeper.Add(p.out)
		}
	}
	return false
}

// Show implements [driver.Work].
func (b *Mailbox) Show(t *driver.Timer, waited time.Duration) {
	if t == nil {
		b.Watch.AwaitMessage(nil)
		return
	}
	wait := b.waitOf(t.Owner.(*line))
	wait.Age = waited
	b.Watch.AwaitMessage(&wait)
}

func (b *Mailbox) waitOf(l *line) wire.Wait {
	wait := wire.Wait{Rank: int32(b.rank), Peer: int32(l.peer), Tag: int32(l.tag), Unmatched: wire.NoTag, Sends: l.sends}
	if a := b.firstUnmatched(l.peer); a != nil && !l.sends {
		wait.Unmatched = int32(a.tag)
	}
	return wait
}

// Slack implements [driver.Work].
func (b *Mailbox) Slack() time.Duration {
	for _, p := range b.active {
		if !p.frames.Empty() && p.outErr == nil && !b.left[p.rank].Load() || len(p.accepted) > 0 && p.inErr == nil {
			return 0
		}
	}
	switch {
	case b.open > 0:
		return standingSlack
	case len(b.active) > 0 || b.newLinks.Load():
		return driver.Background // to read ahead, so that small sends need not wait for their receives
	default:
		return driver.Forever
	}
}

// Cancel implements [driver.Work].
func (b *Mailbox) Cancel(ending error) {
	for b.halted = true; b.open > 0; {
		b.finish(b.unfinished.next, ending)
	}
}
