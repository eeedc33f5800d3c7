package schedule

// AllgatherBlocks collects one block of any length from each rank.
func AllgatherBlocks(b *Builder) {
	b.copy(Span{Buffer: In}, Span{Blocks, 0, 1})
	b.share(b.quickestRoute(), payload{kind: slots, slicer: unsliced, buffer: Blocks, slot: 1})
}

// Allgather fills Out with each rank's In, in rank order.
func Allgather(b *Builder) {
	r := b.chunkRoute()
	s, own := b.chunkSlices(r == ring), b.chunk(b.Rank)
	for lane := range s.lanes {
		part := s.cut(own, lane)
		b.stage(lane)
		b.copy(part.shift(-own.offset).in(In), part.in(Out))
	}
	b.share(r, payload{kind: chunks, slicer: s})
}

// AllgatherInTwoLaps is an allgather of short blocks that takes each rank two frames, however many ranks there are. One
// frame grows on its way round the ring, and then goes round again whole.
func AllgatherInTwoLaps(b *Builder) {
	last := b.World - 1
	b.copy(Span{In, 0, b.chunk(b.Rank).length}, b.chunk(b.Rank).in(Out))
	if b.Rank > 0 {
		b.receive(b.rank(-1), b.chunks(0, b.Rank).in(Out))
	}
	b.stage(0)
	b.send(b.rank(1), b.chunks(0, b.Rank+1).in(Out))
	if b.stage(0); b.Rank < last {
		b.receive(b.rank(-1), b.whole().in(Out))
	}
	if b.stage(0); b.Rank < last-1 {
		b.send(b.rank(1), b.whole().in(Out))
	}
}
