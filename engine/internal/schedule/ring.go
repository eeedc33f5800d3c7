package schedule

// foldRoundTheRing passes each running fold from rank to rank. This rank opens the fold of the chunk that is so far
// ahead of its own, and ends that of the chunk after that one. place says where it keeps a slice after each hop.
func (b *Builder) foldRoundTheRing(s slicer, ahead int, place func(hop, lane int, part extent) Span) {
	for hop := range b.World - 1 {
		for lane := range s.lanes {
			sent, part := s.cut(b.chunk(b.rank(ahead-hop)), lane), s.cut(b.chunk(b.rank(ahead-hop-1)), lane)
			from, arriving := sent.in(In), part.length
			if hop > 0 {
				from, arriving = place(hop-1, lane, sent), b.width()*part.length
			}
			b.stage(lane)
			b.send(b.rank(1), from)
			b.receiveFold(b.rank(-1), arriving, part.in(In), place(hop, lane, part))
		}
	}
}

// lastHop is the hop in which foldRoundTheRing ends its folds.
func (t *Topology) lastHop() int { return t.World - 2 }
