package mailbox

import (
	"cmp"
	"errors"
	"slices"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// Alarm takes each new notice. It never blocks.
func (b *Mailbox) Alarm(notice wire.Notice) {
	if notice.Departure == wire.Left && notice.Culprit >= 0 && notice.Culprit < len(b.left) {
		b.left[notice.Culprit].Store(true)
	}
	b.troubled.Store(true)
	b.lane.Wake()
}

// linkFailed takes the error of a link or a frame. A link that only ends fails no more than the requests that need it.
func (b *Mailbox) linkFailed(p *peer, record *error, err error) {
	*record = err
	b.troubled.Store(true)
	switch e := err.(type) {
	case link.DamagedError:
		b.halt(judge.Damaged{Peer: p.rank, What: e})
	case frame.MalformedError:
		b.halt(judge.Malformed{Subject: judge.Message, Peer: p.rank, What: e})
	}
}

// halt stops all messages over something that this rank has seen for itself, and tells the judge.
func (b *Mailbox) halt(event judge.Event) {
	b.halted = true
	b.Watch.Report(event)
}

// MissedError fails a receive that nobody waits for, whose senders have all closed their groups. The group goes on.
type MissedError struct{ Notice wire.Notice }

func (e *MissedError) Error() string { return failure.Roster(nil).Sentence(e.Notice.Facts...) }

var errLeft = errors.New("it has closed its group")

// cannotSend says why no send to a peer can finish.
func (b *Mailbox) cannotSend(p *peer) error {
	if b.left[p.rank].Load() {
		return errLeft
	}
	return cmp.Or(p.outErr, p.inErr)
}

// cannotReceive says why nothing more will come from a rank. What it sent before it left can still be received.
func (b *Mailbox) cannotReceive(rank int) error {
	if b.left[rank].Load() && b.Links.From(rank) == nil {
		return errLeft
	}
	if p := b.peers[rank]; p != nil {
		return p.inErr
	}
	return nil
}

func (b *Mailbox) othersHaveLeft() bool {
	for rank := range b.peers {
		if rank != b.rank && (!b.left[rank].Load() || b.cannotReceive(rank) == nil) {
			return false
		}
	}
	return len(b.peers) > 1
}

// reportStranded looks for requests that can never finish, since their peers are gone.
func (b *Mailbox) reportStranded() {
	alone := b.fromAnyRank > 0 && b.othersHaveLeft()
	if b.lane.Suspended() || !alone && !slices.ContainsFunc(b.active, func(p *peer) bool {
		return p.sends > 0 && b.cannotSend(p) != nil || p.receives > 0 && b.cannotReceive(p.rank) != nil
	}) {
		return
	}
	var next *request
	for r := b.unfinished.next; r != &b.unfinished && !b.halted && !b.lane.Suspended(); r = next {
		switch next = r.next; {
		case r.peer == wire.Nobody && alone && r.standing():
			b.failAlone(r)
		case r.peer == wire.Nobody && alone:
			b.halt(judge.NoSenders{Tag: r.tag})
		case r.peer == wire.Nobody || r.peer == b.rank:
		case r.sends:
			b.reportBroken(r, b.cannotSend(b.peers[r.peer]))
		case r.matched || r.line.timer.Awaited():
			b.reportBroken(r, b.cannotReceive(r.peer))
		case r.standing() && b.cannotReceive(r.peer) != nil:
			b.failAlone(r)
		}
	}
}

// standing reports whether a receive is the next in its line, and holds nobody up.
func (r *request) standing() bool {
	return !r.line.timer.Awaited() && !r.line.receives.Empty() && r.line.receives.Front().request == r
}

func (b *Mailbox) failAlone(r *request) {
	if notice, missed := b.Watch.Missed(b.waitOf(r.line)); missed {
		r.line.receives.Pop()
		b.finish(r, &MissedError{notice})
	}
}

func (b *Mailbox) reportBroken(r *request, cause error) {
	if cause != nil {
		b.lane.Suspend(&r.line.timer)
		b.Watch.Report(judge.Broken{Subject: judge.Message, Peer: r.peer, Cause: cause})
	}
}
