package schedule

// gatherBelow is the size under which an allreduce gathers whole buffers, for half the hops of a ring allreduce.
const gatherBelow = 4096

func (b *builder) allreduce() {
	switch {
	case b.World == 1:
		b.foldAlone()
	case b.whole().length < gatherBelow || b.Count < b.World:
		b.allreduceByGather()
	default:
		b.allreduceByRing()
	}
}

// foldAlone is a reduction over one rank. The executor gives it an operator for which x op x is x, so that this
// copies the input and makes its NaNs canonical.
func (b *builder) foldAlone() {
	s := b.slices(b.whole().length)
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		b.fold(part.in(In), part.in(In), part.in(Out))
	}
}

// allreduceByRing is a ring reduce-scatter, after which rank r holds chunk r+1, and then a ring allgather.
func (b *builder) allreduceByRing() {
	s := b.slices(b.chunk(0).length)
	next, previous := b.rank(1), b.rank(-1)
	for hop := range 2 * (b.World - 1) {
		outgoing, incoming := b.chunk(b.rank(-(hop % b.World))), b.chunk(b.rank(-(hop%b.World)-1))
		source := Out
		if hop == 0 {
			source = In
		}
		for lane := range s.lanes {
			b.stage(lane)
			b.send(next, s.cut(outgoing, lane).in(source))
			if part := s.cut(incoming, lane); hop < b.World-1 {
				b.receiveFold(previous, part.in(In), part.in(Out))
			} else {
				b.receive(previous, part.in(Out))
			}
		}
	}
}

// allreduceByGather collects every rank's whole buffer, and folds them locally in the ring's order.
func (b *builder) allreduceByGather() {
	size := b.whole().length
	b.copy(b.whole().in(In), b.whole().in(Scratch))
	b.circulate(Scratch, size)
	b.stage(0)
	of := func(rank int, e extent) Span { return e.shift(b.rank(-rank) * size).in(Scratch) }
	// Going twice round the ring, rank r first opens chunk r and joins the chunks before it, and then joins the
	// chunks after it. That takes three operations a rank, where folding chunk by chunk would take World.
	for r := range b.World {
		before := b.chunks(0, r)
		b.fold(before.in(Out), of(r, before), before.in(Out))
		b.copy(of(r, b.chunk(r)), b.chunk(r).in(Out))
	}
	for r := range b.World - 1 {
		after := b.chunks(r+1, b.World)
		b.fold(after.in(Out), of(r, after), after.in(Out))
	}
}
