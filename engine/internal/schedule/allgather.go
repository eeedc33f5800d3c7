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
