package mailbox

import (
	"cmp"
	"errors"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// oversight is what the watch has been told.
type oversight struct {
	nextReview time.Duration // by watch.Monotonic
	shown      *request      // the one that holds this rank up
	inquiry    inquiry       // into that one
}

type inquiry uint8

const (
	none inquiry = iota
	slow
	stalled
	broken
)

var errLeft = errors.New("it has closed its group")

// progressed notes that a request has moved or finished.
func (b *Mailbox) progressed(r *request) {
	if r.since = 0; r == b.shown && b.inquiry != broken {
		if b.inquiry != none {
			b.Watch.Resumed(judge.Message)
		}
		b.Watch.AwaitMessage(nil)
		b.shown, b.inquiry = nil, none
	}
}

// checkFailures follows a pass in which nothing moved. It ends the group if a request waits after a fault, and reports
// one whose peer is gone.
func (b *Mailbox) checkFailures() {
	switch {
	case !b.troubled.Load() || b.failing || len(b.unfinished) == 0:
	case b.Watch.Fault() != nil:
		b.halted, b.failing = true, true
		go b.Fail()
	case b.inquiry != broken:
		for _, r := range b.unfinished {
			if err := b.hopeless(r); err != nil {
				b.show(r)
				b.inquiry = broken
				b.Watch.Broken(judge.Message, r.peer, err)
				return
			}
		}
	}
}

// hopeless says why a request can never finish. What a peer sent before it left can still be received.
func (b *Mailbox) hopeless(r *request) error {
	if r.peer == wire.Nobody || r.peer == b.rank {
		return nil
	}
	p := b.peer(r.peer)
	switch {
	case b.left[r.peer].Load() && (r.sends || b.Links.From(r.peer) == nil):
		return errLeft
	case r.sends:
		return cmp.Or(p.outErr, p.inErr)
	default:
		return p.inErr
	}
}

// review tells the watch what this rank waits for, and when that has gone on too long. Requests with the same peer and
// tag take turns, so only the first of them is timed.
func (b *Mailbox) review() {
	if len(b.unfinished) == 0 || b.inquiry >= stalled || watch.Monotonic() < b.nextReview {
		return
	}
	b.nextReview = watch.Monotonic() + pauseEvery/2
	type line struct {
		peer, tag int
		sends     bool
	}
	now, first := b.Watch.Now(), map[line]*request{}
	var oldest, blocking *request
	for _, r := range b.unfinished {
		b.History.Update(r.entry, cmp.Or(r.moving, watch.Monotonic())-r.started, 0)
		l := line{r.peer, r.tag, r.sends}
		if first[l] == nil {
			first[l], r.since = r, cmp.Or(r.since, now)
			if oldest == nil || r.since < oldest.since {
				oldest = r
			}
		}
		if blocking == nil && (r.exchange.done == nil || now < r.awaitedUntil) {
			blocking = first[l]
		}
	}
	switch waited, timeout := now-oldest.since, b.Timeout(); {
	case waited >= timeout:
		b.show(oldest)
		b.inquiry = stalled
		b.Watch.Stalled(judge.Message, timeout)
	case blocking == nil: // the rank is in its own code, and may have made a receive long before it needs it
		b.shown = nil
		b.Watch.AwaitMessage(nil)
	default:
		if b.show(blocking); now-blocking.since >= watch.WarnAfter && !blocking.warned {
			blocking.warned, b.inquiry = true, slow
			b.Watch.Slow(judge.Message, now-blocking.since)
		}
	}
}

// awaitedFor is how long a caller counts as waiting after it has said so.
const awaitedFor = 500 * time.Millisecond

// NoteAwaited says that a caller is waiting for an async send or receive right now.
func (b *Mailbox) NoteAwaited(peer, tag int, sends bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.unfinished {
		if r.peer == peer && r.tag == tag && r.sends == sends {
			r.awaitedUntil = b.Watch.Now() + awaitedFor
			return
		}
	}
}

// show makes a request this rank's answer to roll calls.
func (b *Mailbox) show(r *request) {
	wait := &wire.Wait{Rank: int32(b.rank), Peer: int32(r.peer), Tag: int32(r.tag), Unmatched: wire.NoTag, Sends: r.sends}
	wait.Age = b.Watch.Now() - r.since
	for _, a := range b.unmatched {
		if !r.sends && (a.source == r.peer || r.peer == wire.Nobody) {
			wait.Unmatched = int32(a.tag)
			break
		}
	}
	b.shown = r
	b.Watch.AwaitMessage(wait)
}
