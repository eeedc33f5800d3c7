package schedule

// ReduceScatter leaves block r, folded from rank r+1 round to r, in rank r's Out. It never writes to In.
func ReduceScatter(b *Builder) {
	switch {
	case b.World == 1:
		b.foldAlone()
	case b.quickest() == direct && b.whole().length <= chainAbove:
		b.reduceScatterDirectly()
	default:
		b.reduceScatterByRing()
	}
}

func (b *Builder) reduceScatterByRing() {
	s := b.slices(b.longestChunk())
	// A lane has two places for partial results: one is being sent while the other is written.
	partial := func(hop, lane, length int) Span { return Span{Scratch, (2*lane + hop%2) * s.bytes, length} }
	b.eachHop(ring, s.lanes, func(h hop, lane int) {
		from := s.cut(b.chunk(b.rank(-h.first-1)), lane).in(In)
		if h.first > 0 {
			from = partial(h.first-1, lane, from.Length)
		}
		b.send(b.rank(1), from)
		part := s.cut(b.chunk(b.rank(-h.first-2)), lane)
		to := partial(h.first, lane, part.length)
		if h.first == b.World-2 {
			to = part.shift(-b.chunk(b.Rank).offset).in(Out)
		}
		b.receiveFold(b.rank(-1), part.in(In), to)
	})
}

func (b *Builder) reduceScatterDirectly() {
	b.greet()
	own := b.chunk(b.Rank)
	result := Span{Out, 0, own.length}
	for distance := 1; distance < b.World; distance++ {
		b.send(b.rank(-distance), b.chunk(b.rank(-distance)).in(In))
		if distance == 1 {
			b.receive(b.rank(1), result)
		} else {
			b.receiveFold(b.rank(distance), result, result)
		}
	}
	b.fold(result, own.in(In), result)
}
