package schedule

// AllgatherBlocks collects one block of any length from each rank.
func AllgatherBlocks(b *Builder) {
	b.copy(Span{Buffer: In}, Span{Blocks, 0, 1})
	b.circulate(Blocks, 1)
}

// Allgather fills Out with each rank's In, in rank order.
func Allgather(b *Builder) {
	s, own := b.slices(b.longestChunk()), b.chunk(b.Rank)
	for lane := range s.lanes {
		part := s.cut(own, lane)
		b.stage(lane)
		b.copy(part.shift(-own.offset).in(In), part.in(Out))
	}
	b.spread(b.spreading(), s, 0)
}

// circulate fills a buffer with one slot from each rank, in the order of the slots.
func (b *Builder) circulate(buffer Buffer, slot int) {
	b.eachHop(b.quickest(), 1, func(h hop, _ int) {
		b.send(b.rank(h.distance), Span{buffer, h.first * slot, h.count * slot})
		b.receive(b.rank(-h.distance), Span{buffer, (h.first + h.distance) * slot, h.count * slot})
	})
}

// spreading picks the pattern that shares out chunks. Bruck's sends several at a time, so it cannot be sliced, and
// it loads links unevenly; it is for calls in which hops matter more than bytes.
func (b *Builder) spreading() pattern {
	if p := b.quickest(); p != bruck || b.longestChunk()*b.World <= bruckUpTo {
		return p
	}
	return ring
}

// spread gives every rank all the chunks of Out, when each starts with the chunk that is some way ahead of its rank.
func (b *Builder) spread(p pattern, s slicer, ahead int) {
	// runs visits the chunks in some slots: one run, or two if they wrap round the end of the buffer.
	runs := func(slot, count, lane int, visit func(Span)) {
		end := b.rank(ahead-slot) + 1
		if count == 1 {
			visit(s.cut(b.chunks(end-1, end), lane).in(Out))
			return
		}
		visit(b.chunks(max(end-count, 0), end).in(Out))
		if count > end {
			visit(b.chunks(b.World+end-count, b.World).in(Out))
		}
	}
	b.eachHop(p, s.lanes, func(h hop, lane int) {
		runs(h.first, h.count, lane, func(from Span) { b.send(b.rank(h.distance), from) })
		runs(h.first+h.distance, h.count, lane, func(to Span) { b.receive(b.rank(-h.distance), to) })
	})
}
