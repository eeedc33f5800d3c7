package mailbox

import (
	"container/list"
	"maps"

	"silvic-net/engine/internal/driver"
	"silvic-net/engine/internal/fifo"
	"silvic-net/engine/internal/wire"
)

// This file is the one place that matches messages with receives. A receive takes the oldest message that it could,
// and a message the oldest receive. So no line ever holds both an unmatched receive and an unmatched message.

// arrival is a message whose header has come.
type arrival struct {
	source, tag int
	contents    contents
	id          uint64 // of its offer, or 0 if it comes whole
	accepted    bool   // that offer has been
	data        []byte // the receive's buffer, or a copy
	isCopy      bool
	filled      int
	complete    bool
	receive     *request // or nil, while it is unmatched

	// An unmatched message is in three lists.
	ofSource, ofAnyRank, ofPeer *list.Element
}

// line is the sends, or the receives, of one peer and tag. They take turns.
type line struct {
	peer, tag int // the peer is wire.Nobody for receives from any rank
	sends     bool
	timer     driver.Timer
	requests  int // that are unfinished

	receives fifo.Queue[waitingReceive] // that are unmatched
	arrivals list.List                  // of *arrival, which are unmatched and which these receives could take
}

type waitingReceive struct {
	*request
	order uint64
}

// lines is the index of all that is pending.
type lines struct {
	byKey    map[uint64]*line
	sweepAt  int    // the size at which empty lines are dropped; a loop would otherwise make its own anew each time
	receives uint64 // so far
}

func keyOf(peer, tag int, sends bool) uint64 {
	key := uint64(peer+1)<<33 | uint64(tag)<<1
	if sends {
		key++
	}
	return key
}

func (b *Mailbox) lineOf(peer, tag int, sends bool) *line {
	key := keyOf(peer, tag, sends)
	l := b.lines.byKey[key]
	if l == nil {
		if len(b.lines.byKey) >= b.lines.sweepAt {
			maps.DeleteFunc(b.lines.byKey, func(_ uint64, l *line) bool { return l.requests+l.arrivals.Len() == 0 })
			b.lines.sweepAt = 2*len(b.lines.byKey) + 256
		}
		l = &line{peer: peer, tag: tag, sends: sends}
		l.timer.Owner, b.lines.byKey[key] = l, l
	}
	return l
}

// startReceive gives a new receive the oldest message that it can take, or has it wait for one.
func (b *Mailbox) startReceive(r *request) {
	oldest := r.line.arrivals.Front()
	if oldest == nil {
		b.lines.receives++
		r.line.receives.Push(waitingReceive{r, b.lines.receives})
		return
	}
	a := oldest.Value.(*arrival)
	p := b.peers[a.source]
	b.lineOf(a.source, a.tag, false).arrivals.Remove(a.ofSource)
	b.lineOf(wire.Nobody, a.tag, false).arrivals.Remove(a.ofAnyRank)
	p.unmatched.Remove(a.ofPeer)
	b.pair(p, a, r)
	b.write(p)
}

// takeReceive removes the oldest receive that waits for a message, or returns nil.
func (b *Mailbox) takeReceive(source, tag int) *request {
	first := b.waitingIn(source, tag)
	if b.fromAnyRank > 0 {
		if other := b.waitingIn(wire.Nobody, tag); other != nil && (first == nil || other.Front().order < first.Front().order) {
			first = other
		}
	}
	if first == nil {
		return nil
	}
	return first.Pop().request
}

func (b *Mailbox) waitingIn(peer, tag int) *fifo.Queue[waitingReceive] {
	if l := b.lines.byKey[keyOf(peer, tag, false)]; l != nil && !l.receives.Empty() {
		return &l.receives
	}
	return nil
}

// keepArrival has a message wait for a receive.
func (b *Mailbox) keepArrival(p *peer, a *arrival) {
	a.ofSource = b.lineOf(a.source, a.tag, false).arrivals.PushBack(a)
	a.ofAnyRank = b.lineOf(wire.Nobody, a.tag, false).arrivals.PushBack(a)
	a.ofPeer = p.unmatched.PushBack(a)
}

// firstUnmatched returns a message that has come from a peer, or from any, and that no receive has taken; or nil.
func (b *Mailbox) firstUnmatched(source int) *arrival {
	for _, p := range b.active {
		if oldest := p.unmatched.Front(); oldest != nil && (source == p.rank || source == wire.Nobody) {
			return oldest.Value.(*arrival)
		}
	}
	return nil
}
