package mailbox

import (
	"fmt"

	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/wire"
)

const (
	// maxGranted bounds the credit that a rank gives all senders on long links, beyond the usual.
	maxGranted = 16 << 20
	// lineRate is the bytes a second that credit should keep up with.
	lineRate = 1.25e9
	// returnFrom is the most credit that a receiver holds back, to save on frames.
	returnFrom = 256 << 10
)

// widen gives a sender that has a use for it the credit to fill a long link: its rate times its round trip, but no more than
// half of what is left to give.
func (b *Mailbox) widen(p *peer) {
	if remote := p.in.Remote(); remote != nil && !p.widened {
		p.widened = true
		if more := min(int(lineRate*remote.RoundTrip.Seconds())-p.room, (maxGranted-b.granted)/2); more > p.room {
			p.room, b.granted = p.room+more, b.granted+more
			p.frames.Push(outgoing{head: wire.Call{Kind: creditFrame, Count: uint64(more)}})
		}
	}
}

func (b *Mailbox) returnCredit(p *peer) {
	if p.freed >= min(max(p.room/2, 1), returnFrom) {
		p.frames.Push(outgoing{head: wire.Call{Kind: creditFrame, Number: uint64(p.freed)}})
		p.used, p.freed = p.used-p.freed, 0
	}
}

func (p *peer) takeCredit(back, more uint64) error {
	if back > uint64(p.fullCredit-p.credit) || more > maxGranted {
		return frame.MalformedError(fmt.Sprintf("%d and %d bytes of credit, which is more than it could give", back, more))
	}
	if p.credit, p.fullCredit = p.credit+int(back+more), p.fullCredit+int(more); more > 0 {
		p.longestWhole = p.fullCredit / 2 // an offer would cost a round trip
	}
	return nil
}
