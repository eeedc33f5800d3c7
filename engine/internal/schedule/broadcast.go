package schedule

// Barrier passes empty frames until each rank has heard from all.
func Barrier(b *Builder) {
	b.share(b.quickestRoute(), payload{kind: slots, slicer: unsliced, buffer: Scratch})
}

// Broadcast reads In on the root, and writes Out on the others.
func Broadcast(b *Builder) {
	switch spread, r := b.planBroadcast(); spread {
	case inBarrier:
		b.share(r, payload{kind: rootData, slicer: unsliced})
	case scattered:
		b.broadcastByScatter()
	default:
		b.broadcastByChain()
	}
}

// broadcastBuffer is where this rank has the data of a broadcast.
func (b *Builder) broadcastBuffer() Buffer {
	if b.Rank == b.Root {
		return In
	}
	return Out
}

// broadcastByScatter has the root's host deal a piece to each other host, which passes it on to the rest. That takes
// two stages, and no host sends or receives more than the data once.
func (b *Builder) broadcastByScatter() {
	u := b.units(route(b.World))
	data := payload{kind: rootData, slicer: b.slices(b.whole().length, scatterSlice(b.whole().length))}
	b.greet()
	b.collect(&u, &data)

	// Hosts are numbered from the root's here.
	root, others, buffer := u.unitOf(b.Root), u.count-1, b.broadcastBuffer()
	own := wrap(u.own-root, u.count)
	leader := func(host int) int { return u.leader(wrap(root+host, u.count)) }
	piece := func(host, lane int) Span {
		part := data.slicer.cut(b.whole(), lane)
		start, end := (host-1)*(part.length/b.Size)/others, host*(part.length/b.Size)/others
		return Span{buffer, part.offset + start*b.Size, (end - start) * b.Size}
	}
	// Empty frames let the root's host hear from the others too.
	if b.stage(0); b.index == 0 && u.leads() && own > 0 {
		b.send(leader(0), Span{})
	}
	for lane := 0; lane < data.slicer.lanes && u.leads(); lane++ {
		if b.stage(lane); own == 0 {
			for host := 1; host <= others; host++ {
				b.send(leader(host), piece(host, lane))
			}
			continue
		}
		b.receive(leader(0), piece(own, lane))
		b.stage(lane)
		for i := 1; i < others; i++ {
			b.send(leader(1+wrap(own-1+i, others)), piece(own, lane))
		}
	}
	for host := 1; host <= others && b.index == 0 && u.leads() && own == 0; host++ {
		b.alongside(0)
		b.receive(leader(host), Span{})
	}
	for lane := 0; lane < data.slicer.lanes && u.leads() && own > 0; lane++ {
		b.alongside(lane)
		for i := 1; i < others; i++ {
			host := 1 + wrap(own-1-i, others)
			b.receive(leader(host), piece(host, lane))
		}
	}
	b.distribute(&u, &data)
}

// broadcastByChain passes slices from rank to rank, so that all links work at once and none carries the data twice.
func (b *Builder) broadcastByChain() {
	if b.index == 0 {
		Barrier(b)
	}
	u, s := b.units(ring), b.slices(b.whole().length, b.chainSlice())
	distance := wrap(u.here-u.positionOf(b.Root), b.World)
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		if distance > 0 {
			b.stage(lane)
			b.receive(u.leader(u.away(-1)), part.in(Out))
		}
		if distance < b.World-1 {
			b.stage(lane)
			b.send(u.leader(u.away(1)), part.in(b.broadcastBuffer()))
		}
	}
}
