package mailbox

import (
	"fmt"
	"math"
	"slices"

	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// inbox is what comes from one peer.
type inbox struct {
	in       link.Link // or nil, if the peer has yet to dial it
	inErr    error
	reader   frame.Reader
	filling  *arrival            // the message that the current frame is of, or nil
	direct   arrival             // reused for a whole message that finds its receive waiting
	accepted map[uint64]*arrival // by id, until their last piece

	used      int // credit that has not been given back
	freed     int // the part of that which could be
	lastOffer uint64
	offers    int        // that have not been accepted
	small     []*arrival // those of them that could be held here
	held      int        // the cost of accepted offers that are held here
}

// arrival is a message whose header has come.
type arrival struct {
	source, tag int
	contents    contents
	id          uint64 // of its offer, or 0 if it comes whole
	data        []byte // the receive's buffer, or a copy
	isCopy      bool
	filled      int
	complete    bool
	receive     *request // or nil, while it is unmatched
}

func (r *request) wants(source, tag int) bool {
	return !r.sends && !r.matched && r.tag == tag && (r.peer == source || r.peer == wire.Nobody)
}

func (b *Mailbox) startReceive(r *request) {
	for i, a := range b.unmatched {
		if r.wants(a.source, a.tag) {
			b.unmatched = slices.Delete(b.unmatched, i, i+1)
			p := b.peers[a.source]
			b.match(p, a, r)
			b.write(p)
			return
		}
	}
}

// match gives a message to a receive, or halts if they disagree.
func (b *Mailbox) match(p *peer, a *arrival, r *request) {
	roster, length := b.Watch.Roster, a.contents.length()
	if !a.contents.fits(r.contents) {
		b.halt(wire.Notice{Cause: wire.Mismatch, Culprit: wire.Nobody, Text: fmt.Sprintf(
			"a message does not fit its receive: %s called %s; %s called %s",
			roster.Name(p.rank), a.contents.format("send", "dest", b.rank, a.tag),
			roster.Name(b.rank), r.contents.format("recv", "source", r.peer, r.tag))})
		return
	}
	if r.allocate != nil && !b.makeRoom(p, r, length) {
		return
	}
	r.matched, r.peer, r.exchange.source, a.receive = true, p.rank, p.rank, r
	switch b.progressed(r); {
	case a.complete:
		b.deliver(p, a)
	case a.isCopy:
	case a.id == 0:
		a.data = r.data
	default:
		p.small = slices.DeleteFunc(p.small, func(other *arrival) bool { return other == a })
		p.accept(a, r.data)
		r.moving = watch.Monotonic()
	}
}

// makeRoom gets the memory for an object, or halts.
func (b *Mailbox) makeRoom(p *peer, r *request, length int) bool {
	if int64(length) > b.MaxObject {
		b.halt(wire.Notice{Cause: wire.Failure, Culprit: wire.Nobody, Text: fmt.Sprintf(
			"rank %d sent rank %d an object of %d bytes, which is more than max_gather_bytes (%d); send less, or raise the "+
				"limit on all ranks", p.rank, b.rank, length, b.MaxObject)})
		return false
	}
	memory, err := r.allocate(length)
	if err != nil {
		b.halt(wire.Notice{Cause: wire.Aborted, Culprit: b.rank, Text: fmt.Sprintf(
			"%s aborted the group: it has no memory for an object of %d bytes (%v)", b.Watch.Roster.Name(b.rank), length, err)})
		return false
	}
	r.data = memory[:length]
	return true
}

func (p *peer) accept(a *arrival, into []byte) {
	a.data, p.accepted[a.id], p.offers = into, a, p.offers-1
	p.frames.push(outgoing{head: wire.Call{Kind: acceptFrame, Number: a.id}})
}

// holdSmallOffers accepts small offers into this rank's own memory, while it has room.
func (p *peer) holdSmallOffers() {
	for len(p.small) > 0 && p.used-p.freed+p.held+p.small[0].contents.length()+overhead <= fullCredit {
		a := p.small[0]
		p.small, a.isCopy = p.small[1:], true
		p.accept(a, make([]byte, a.contents.length()))
		p.held += len(a.data) + overhead
	}
}

// deliver finishes the receive of a message that is complete.
func (b *Mailbox) deliver(p *peer, a *arrival) {
	r, cost := a.receive, len(a.data)+overhead
	if a.isCopy {
		copy(r.data, a.data)
	}
	if a.id == 0 {
		p.freed += cost
	} else if a.isCopy {
		p.held -= cost
	}
	if p.freed >= fullCredit/2 {
		p.frames.push(outgoing{head: wire.Call{Kind: creditFrame, Number: uint64(p.freed)}})
		p.used, p.freed = p.used-p.freed, 0
	}
	*a = arrival{}
	p.holdSmallOffers()
	b.finish(r)
}

// read takes in more of a peer's next frame, and reports whether any of it moved.
func (b *Mailbox) read(p *peer) bool {
	if p.in == nil || p.inErr != nil || b.halted {
		return false
	}
	var n, more int
	var err error
	if !p.reader.HasHeader() {
		if n, err = p.reader.ReadHeader(p.in, frame.AnyLength); err == nil && p.reader.HasHeader() {
			err = b.takeHeader(p)
		}
	}
	if err == nil && !b.halted && p.reader.HasHeader() && !p.reader.Done() {
		more, err = b.readPayload(p)
	}
	if err != nil {
		b.linkFailed(p, &p.inErr, err)
		return false
	}
	if p.reader.Done() && !b.halted {
		b.endFrame(p)
	}
	return n+more > 0
}

func (b *Mailbox) takeHeader(p *peer) error {
	head, length := p.reader.Call(), p.reader.Length()
	switch {
	case head.Kind == wholeFrame, head.Kind == offerFrame && length == 0:
		return b.takeMessage(p, &head, length)
	case head.Kind == pieceFrame:
		a := p.accepted[head.Number]
		if a == nil || length > uint64(min(len(a.data)-a.filled, maxPiece)) {
			return frame.MalformedError(fmt.Sprintf("a piece of %d bytes that was not due", length))
		}
		p.filling = a
		return nil
	case head.Kind == acceptFrame && length == 0:
		return b.takeAccept(p, head.Number)
	case head.Kind == creditFrame && length == 0:
		return p.takeCredit(head.Number)
	}
	return frame.MalformedError(fmt.Sprintf("a frame of kind %d and %d bytes", head.Kind, length))
}

// takeMessage handles the header of a whole message or an offer.
func (b *Mailbox) takeMessage(p *peer, head *wire.Call, payload uint64) error {
	c, tag, whole := contentsOf(head), int(head.Root), head.Kind == wholeFrame
	switch length := c.length(); {
	case c.dtype.Size() == 0 || c.count > wire.MaxBlock || tag > math.MaxInt32 || whole != (head.Number == 0):
		return frame.MalformedError("the header of no message")
	case whole && (payload != uint64(length) || length > maxWhole || p.used+length+overhead > fullCredit):
		return frame.MalformedError(fmt.Sprintf("a message of %d bytes that it has no credit for, or whose length is wrong", payload))
	case whole:
		p.used += length + overhead
	case p.offers == maxOffers || head.Number != p.lastOffer+1:
		return frame.MalformedError("an offer too many, or one out of turn")
	default:
		p.offers, p.lastOffer = p.offers+1, head.Number
	}
	i := slices.IndexFunc(b.unfinished, func(r *request) bool { return r.wants(p.rank, tag) })
	a := &p.direct
	if i < 0 || !whole {
		a = new(arrival)
	}
	if a.source, a.tag, a.contents, a.id = p.rank, tag, c, head.Number; whole {
		p.filling = a
	}
	if i >= 0 {
		b.match(p, a, b.unfinished[i])
		return nil
	}
	if b.unmatched = append(b.unmatched, a); whole {
		a.data, a.isCopy = make([]byte, c.length()), true
	} else if c.length() <= maxWhole {
		p.small = append(p.small, a)
		p.holdSmallOffers()
	}
	return nil
}

func (b *Mailbox) readPayload(p *peer) (n int, err error) {
	a := p.filling
	payload := a.data[a.filled:][:p.reader.Length()]
	if frame.MayBePacked(p.in.Remote(), len(payload)) {
		withPacking(&p.reader.Buffer, func() bool {
			n, err = p.reader.Read(p.in, payload)
			return p.reader.Done()
		})
	} else {
		n, err = p.reader.Read(p.in, payload)
	}
	if n > 0 && a.receive != nil {
		b.progressed(a.receive)
	}
	return n, err
}

func (b *Mailbox) endFrame(p *peer) {
	a, length := p.filling, int(p.reader.Length())
	p.filling, b.totals.BytesReceived = nil, b.totals.BytesReceived+uint64(length)
	if p.reader.Next(); a != nil {
		a.filled += length
		a.complete = a.filled == len(a.data)
	}
	if a != nil && a.complete {
		if a.id != 0 {
			delete(p.accepted, a.id)
		}
		if a.receive != nil {
			b.deliver(p, a)
		}
	}
	b.write(p) // the frame may have called for an answer
}
