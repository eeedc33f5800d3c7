package execute

import (
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/schedule"
)

// receiveAndFold folds a frame straight out of shared memory if it can, and otherwise by way of the bounce buffer.
// That buffer also takes in a frame whose destination is still being sent, which two ranks that exchange their
// buffers would otherwise deadlock on.
func (r *Runner) receiveAndFold(s *schedule.Step, ready bool) (moved, done bool) {
	unit := max(r.plan.Sizes.Size, r.plan.Sizes.Stride)
	if s.From.Length > s.With.Length { // the frame holds running folds
		unit *= 2
	}
	if lender, ok := r.links.In[s.Peer].(link.Lender); ok && !r.bouncing && schedule.FoldsInQueue(unit) {
		if ready {
			return r.foldInPlace(s, lender, unit)
		}
		if !r.sending.blocked {
			return false, false
		}
	}
	bounce := r.memory.bounce[:s.From.Length]
	moved, done = r.receive(s.Peer, bounce)
	if r.bouncing = r.reader.Started(); !done || !ready {
		return moved, false
	}
	r.plan.Kernel.Apply(r.bytes(s.To), r.bytes(s.With), bounce)
	r.bouncing = false
	return true, true
}

func (r *Runner) foldInPlace(s *schedule.Step, lender link.Lender, unit int) (moved, done bool) {
	if !r.reader.HasHeader() {
		n, err := r.reader.ReadHeader(r.links.In[s.Peer], s.From.Length)
		if moved = r.received(s.Peer, n, err); !moved || r.reader.Done() {
			return moved, moved
		}
	}
	view, err := r.reader.Peek(lender, unit)
	if !r.received(s.Peer, len(view), err) {
		return moved, false
	}
	start, end := r.reader.Offset(), r.reader.Offset()+len(view)
	to, with := matching(r.bytes(s.To), s.From.Length, start, end), matching(r.bytes(s.With), s.From.Length, start, end)
	if s.Action == schedule.FoldBack {
		r.foldBack(to, with, view)
	} else {
		r.plan.Kernel.Apply(to, with, view)
	}
	r.reader.Discard(lender, len(view))
	return true, r.reader.Done()
}

// foldBack works a tile at a time, so that it copies the result while that is in the nearest cache.
func (r *Runner) foldBack(to, with, view []byte) {
	const tile = 16 << 10
	for start := 0; start < len(view); start += tile {
		end := min(start+tile, len(view))
		r.plan.Kernel.Apply(to[start:end], with[start:end], view[start:end])
		copy(view[start:end], to[start:end])
	}
	r.totals.BytesSent += uint64(len(view))
	r.writer.WireBytes += uint64(len(view))
}

// collect takes the result that a peer has left in place of a frame.
func (r *Runner) collect(s *schedule.Step) bool {
	out := r.links.Out[s.Peer]
	done, err := out.(link.Lender).Collect(r.bytes(s.To), r.frameEnds[(s.After-1)%schedule.MaxUncollected])
	if !done {
		return r.moved(s.Peer, out, 0, err, &r.receiving)
	}
	r.handled += s.To.Length
	r.totals.BytesReceived += uint64(s.To.Length)
	return true
}

// matching returns the elements of an operand that go with bytes start to end of a frame of some length. In a call that
// widens, either may be twice as wide as the other.
func matching(operand []byte, frameLength, start, end int) []byte {
	switch {
	case len(operand) > frameLength:
		return operand[2*start : 2*end]
	case len(operand) < frameLength:
		return operand[start/2 : end/2]
	default:
		return operand[start:end]
	}
}
