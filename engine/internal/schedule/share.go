package schedule

// route is a way for every rank to reach every other. Its value is a radix.
//
// With a radix r above 1, each host's leader first collects what its ranks hold. In stage k it then sends all that it
// holds to the r-1 leaders at multiples of r^k ahead, which is Bruck's allgather. Last, it distributes the result to
// its ranks. A radix of as many as there are hosts takes one stage. On one host, every rank is a leader.
type route int

// ring passes each rank's part on to the next, through all the ranks of one host before those of another.
const ring route = 1

// fanOut is the radix of the tree that joins a host's ranks to their leader.
const fanOut = 16

// stretch is some consecutive positions, counted back from the last. It may wrap round.
type stretch struct{ last, count int }

// payload says what the frames for a stretch of ranks hold.
type payload struct {
	kind   payloadKind
	slicer slicer
	buffer Buffer // of slots
	slot   int    // the length of one
	ahead  int    // how far a rank's chunk is ahead of its rank
}

type payloadKind uint8

const (
	// slots has one for each rank, in order of arrival: a rank's own, and then backwards by position.
	slots payloadKind = iota
	// chunks has a slice of each rank's chunk of Out.
	chunks
	// rootData has a slice of the root's In if the stretch holds the root, and is otherwise empty.
	rootData
	// result has a slice of Out.
	result
)

// unsliced is the slicer of a call that takes one round.
var unsliced = slicer{lanes: 1, bytes: 1 << 60}

// share gives every rank the payload of every other.
func (b *Builder) share(r route, p payload) {
	u := b.units(r)
	b.collect(&u, &p)
	b.exchange(&u, r, &p)
	b.distribute(&u, &p)
}

// subtree returns how far this rank is from its leader, and how many positions its subtree could span.
func (u *units) subtree() (depth, span int) {
	depth, span = u.start(u.own+1)-1-u.here, 1
	for size := u.start(u.own+1) - u.start(u.own); span < size && depth%(span*fanOut) == 0; {
		span *= fanOut
	}
	return depth, span
}

// children yields the subtrees below this rank, nearest first. Each child is the last of its stretch.
func (u *units) children(yield func(stretch) bool) {
	_, limit := u.subtree()
	first := u.start(u.own)
	for span := 1; span < limit; span *= fanOut {
		for child := u.here - span; child >= first && child > u.here-span*fanOut; child -= span {
			if !yield(stretch{child, min(span, child-first+1)}) {
				return
			}
		}
	}
}

// parent returns the rank above this one, which must not be a leader, and the stretch of its own subtree.
func (u *units) parent() (int, stretch) {
	depth, span := u.subtree()
	return u.rankAt(u.here + depth%(span*fanOut)), stretch{u.here, min(span, u.here-u.start(u.own)+1)}
}

// collect brings the payload of a host's ranks to its leader.
func (b *Builder) collect(u *units, p *payload) {
	if !u.natural {
		b.greet()
	}
	for lane := 0; lane < p.slicer.lanes && u.byHost; lane++ {
		b.stage(lane)
		for child := range u.children {
			b.transferPayload(u, p, lane, incoming, u.rankAt(child.last), child)
		}
		if b.stage(lane); !u.leads() {
			parent, own := u.parent()
			b.transferPayload(u, p, lane, outgoing, parent, own)
		}
	}
}

// distribute is the reverse of collect, for the payload of all ranks.
func (b *Builder) distribute(u *units, p *payload) {
	all := stretch{b.World - 1, b.World}
	for lane := 0; lane < p.slicer.lanes && u.byHost; lane++ {
		if b.stage(lane); !u.leads() {
			parent, _ := u.parent()
			b.transferPayload(u, p, lane, incoming, parent, all)
		}
		b.stage(lane)
		for child := range u.children {
			b.transferPayload(u, p, lane, outgoing, u.rankAt(child.last), all)
		}
	}
}

// exchange gives every leader the payload of all ranks.
func (b *Builder) exchange(u *units, r route, p *payload) {
	// hop sends that of count units, the nearest of which is so far behind, to the unit at a distance ahead.
	hop := func(lane, distance, behind, count int) {
		b.transferPayload(u, p, lane, outgoing, u.leader(u.away(distance)), u.stretch(behind, count, b.World))
		b.transferPayload(u, p, lane, incoming, u.leader(u.away(-distance)), u.stretch(behind+distance, count, b.World))
	}
	for held := 1; held < u.count && u.leads(); held = max(held+1, held*int(r)) {
		for lane := range p.slicer.lanes {
			if b.stage(lane); r == ring {
				hop(lane, 1, held-1, 1)
			}
			for distance := held; distance < min(held*int(r), u.count); distance += held {
				hop(lane, distance, 0, min(held, u.count-distance))
			}
		}
	}
}

// stretch covers fewer than all units, the last of which is so far behind this rank's.
func (u *units) stretch(behind, count, world int) stretch {
	end := u.start(u.away(-behind) + 1)
	return stretch{end - 1, wrap(end-u.start(u.away(1-behind-count))-1, world) + 1}
}

// transferPayload sends or receives the payload of a stretch, in at least one frame.
func (b *Builder) transferPayload(u *units, p *payload, lane int, way direction, peer int, s stretch) {
	switch p.kind {
	case slots:
		first := wrap(u.here-s.last, b.World)
		if s.count == b.World {
			first = 0 // a rank that gets all slots gets them in its leader's order
		}
		b.transfer(way, peer, Span{p.buffer, first * p.slot, s.count * p.slot})
	case chunks:
		var frame extent
		for i := s.count - 1; i >= 0; i-- {
			switch part := p.slicer.cut(b.chunk(wrap(u.rankAt(wrap(s.last-i, b.World))+p.ahead, b.World)), lane); {
			case part.length == 0:
			case frame.length == 0:
				frame = part
			case part.offset == frame.offset+frame.length && frame.length+part.length <= MaxSlice:
				frame.length += part.length
			default:
				b.transfer(way, peer, frame.in(Out))
				frame = part
			}
		}
		b.transfer(way, peer, frame.in(Out))
	case rootData:
		receiver, part := peer, p.slicer.cut(b.whole(), lane)
		if way == incoming {
			receiver = b.Rank
		}
		if receiver == b.Root || wrap(s.last-u.positionOf(b.Root), b.World) >= s.count {
			part = extent{}
		}
		b.transfer(way, peer, part.in(b.broadcastBuffer()))
	case result:
		b.transfer(way, peer, p.slicer.cut(b.whole(), lane).in(Out))
	}
}
