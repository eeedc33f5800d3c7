package schedule

// Allreduce reduces In into Out, which may be the same memory.
func Allreduce(b *Builder) {
	gather := b.whole().length < b.gatherBelow() || b.Count < b.World
	switch {
	case b.World == 1:
		b.foldAlone()
	case gather && b.World == 2:
		b.allreduceByExchange()
	case gather:
		b.allreduceByGather()
	case b.quickest() == direct:
		b.allreduceDirectly()
	default:
		b.allreduceByRing()
	}
}

// foldAlone is a reduction over one rank. The call's plan gives it an operator for which x op x is x, so that this
// copies the input and makes its NaNs canonical.
func (b *Builder) foldAlone() {
	s := b.slices(b.whole().length)
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		b.fold(part.in(In), part.in(In), part.in(Out))
	}
}

// allreduceByExchange is the gather path for two ranks. Operators commute, so both chunks fold in one operation.
func (b *Builder) allreduceByExchange() {
	s := b.slices(b.whole().length)
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		b.stage(lane)
		b.send(b.rank(1), part.in(In))
		b.stage(lane)
		b.receiveFold(b.rank(1), part.in(In), part.in(Out))
	}
}

// allreduceByRing is a ring reduce-scatter, after which rank r holds chunk r+1, and then an allgather.
func (b *Builder) allreduceByRing() {
	s := b.slices(b.chunk(0).length)
	b.eachHop(ring, s.lanes, func(h hop, lane int) {
		source := Out
		if h.first == 0 {
			source = In
		}
		b.send(b.rank(1), s.cut(b.chunk(b.rank(-h.first)), lane).in(source))
		part := s.cut(b.chunk(b.rank(-h.first-1)), lane)
		b.receiveFold(b.rank(-1), part.in(In), part.in(Out))
	})
	b.spread(b.spreading(), s, 1)
}

// allreduceDirectly has rank r fold chunk r by itself, from each rank's part in turn, and then share it out. That
// takes two stages whatever the number of ranks.
func (b *Builder) allreduceDirectly() {
	s := b.slices(b.chunk(0).length)
	b.greet()
	own, sum := s.cut(b.chunk(b.Rank), 0), In
	for distance := 1; distance < b.World; distance++ {
		b.send(b.rank(-distance), s.cut(b.chunk(b.rank(-distance)), 0).in(In))
		b.receiveFold(b.rank(distance), own.in(sum), own.in(Out))
		sum = Out
	}
	b.spread(direct, s, 0)
}

// allreduceByGather collects every rank's whole buffer, and folds them locally in the ring's order.
func (b *Builder) allreduceByGather() {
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
