package schedule

// Reduce leaves the result of an allreduce in the root's Out, which may be its In. The other ranks need an Out of
// MaxStaged bytes to work in, and never write to In.
func Reduce(b *Builder) {
	if b.whole().length <= MaxStaged || b.World == 1 {
		Allreduce(b) // which takes fewer stages
		return
	}
	s, last := b.chunkSlices(true), b.World-2
	// kept is where a rank has a chunk after some hop. The root has the reduced ones in their place.
	kept := func(hop, lane, chunk int) Span {
		part := s.cut(b.chunk(chunk), lane)
		if b.Rank == b.Root && hop >= last {
			return part.in(Out)
		}
		return s.partial(hop, lane, part.length)
	}
	// Each running fold passes from rank to rank, until rank r holds chunk r+1.
	for hop := range b.World - 1 {
		for lane := range s.lanes {
			b.stage(lane)
			from := s.cut(b.chunk(b.Rank), lane).in(In)
			if hop > 0 {
				from = kept(hop-1, lane, b.rank(-hop))
			}
			b.send(b.rank(1), from)
			b.receiveFold(b.rank(-1), s.cut(b.chunk(b.rank(-hop-1)), lane).in(In), kept(hop, lane, b.rank(-hop-1)))
		}
	}
	// The chunks then go on round the ring as far as the root.
	pastRoot := b.rank(-b.Root)
	for hop := range b.World - 1 {
		for lane := range s.lanes {
			if b.stage(lane); hop < pastRoot {
				b.send(b.rank(1), kept(last+hop, lane, b.rank(1-hop)))
			}
			if hop < wrap(pastRoot-1, b.World) {
				b.receive(b.rank(-1), kept(last+hop+1, lane, b.rank(-hop)))
			}
		}
	}
}
