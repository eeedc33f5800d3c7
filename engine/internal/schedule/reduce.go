package schedule

// Reduce leaves the result of an allreduce in the root's Out, which may be its In. The other ranks need an Out of
// MaxStaged bytes to work in, and never write to In.
func Reduce(b *Builder) {
	if b.whole().length <= MaxStaged || b.World == 1 {
		Allreduce(b) // which takes fewer stages
		return
	}
	s, last := b.chunkSlices(true), b.lastHop()
	// kept is where a rank has a slice after some hop. The root has the reduced ones in their place.
	kept := func(hop, lane int, part extent) Span {
		switch {
		case hop < last:
			return Span{Scratch, b.hopOffset(s, hop, lane), b.width() * part.length}
		case b.Rank == b.Root:
			return part.in(Out)
		default:
			return Span{Scratch, b.hopOffset(s, hop, lane), part.length}
		}
	}
	b.foldRoundTheRing(s, 0, kept)
	// Rank r now holds chunk r+1. The chunks go on round the ring as far as the root.
	pastRoot := b.rank(-b.Root)
	for hop := range b.World - 1 {
		for lane := range s.lanes {
			if b.stage(lane); hop < pastRoot {
				b.send(b.rank(1), kept(last+hop, lane, s.cut(b.chunk(b.rank(1-hop)), lane)))
			}
			if hop < wrap(pastRoot-1, b.World) {
				b.receive(b.rank(-1), kept(last+hop+1, lane, s.cut(b.chunk(b.rank(-hop)), lane)))
			}
		}
	}
}
