package schedule

// Barrier passes empty frames until each rank has heard from all.
func Barrier(b *Builder) { b.circulate(Scratch, 0) }

// Broadcast reads In on the root, and writes Out on the others.
func Broadcast(b *Builder) {
	slot, source := b.rank(-b.Root), Out // the root's slot is this rank's distance from it
	if slot == 0 {
		source = In
	}
	if length := b.whole().length; length <= chainAbove || b.World <= 2 && length <= MaxSlice {
		b.broadcastInBarrier(slot, source)
	} else {
		b.broadcastByChain(slot, source)
	}
}

// broadcastInBarrier is a barrier in which the frames that pass on the root's slot carry the data.
func (b *Builder) broadcastInBarrier(slot int, source Buffer) {
	carried := func(first, count int) extent {
		if first <= slot && slot < first+count {
			return b.whole()
		}
		return extent{}
	}
	b.eachHop(b.quickest(), 1, func(h hop, _ int) {
		b.send(b.rank(h.distance), carried(h.first, h.count).in(source))
		b.receive(b.rank(-h.distance), carried(h.first+h.distance, h.count).in(Out))
	})
}

// broadcastByChain passes slices along the ring, so that all links work at once and none carries the data twice.
func (b *Builder) broadcastByChain(slot int, source Buffer) {
	if b.index == 0 {
		Barrier(b)
	}
	s := b.slices(b.whole().length)
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		if slot > 0 {
			b.stage(lane)
			b.receive(b.rank(-1), part.in(Out))
		}
		if slot < b.World-1 {
			b.stage(lane)
			b.send(b.rank(1), part.in(source))
		}
	}
}
