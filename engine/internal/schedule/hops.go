package schedule

// A pattern is a way for every rank to reach every other. It moves slots: a rank's slot 0 holds what it contributes
// itself, and slot i what the rank i places before it does.
type pattern uint8

const (
	// ring passes each slot on to the next rank, in World-1 stages.
	ring pattern = iota
	// bruck sends all that a rank holds to the rank 2^k ahead, in log2(World) stages.
	bruck
	// direct sends a rank's own slot to every other, in one stage.
	direct
)

// hop sends count slots, from first on, to the rank at a distance ahead. There they become slots first+distance on.
type hop struct{ distance, first, count int }

// hop returns hop number i of a pattern, if it has that many. Every pattern opens with the ring's first hop.
func (p pattern) hop(i, world int) (hop, bool) {
	switch p {
	case bruck:
		return hop{1 << i, 0, min(1<<i, world-1<<i)}, 1<<i < world
	case direct:
		return hop{i + 1, 0, 1}, i < world-1
	default:
		return hop{1, i, 1}, i < world-1
	}
}

// eachHop visits the hops of a pattern in each of some lanes, having opened the right stage.
func (b *Builder) eachHop(p pattern, lanes int, visit func(h hop, lane int)) {
	for i := 0; ; i++ {
		h, ok := p.hop(i, b.World)
		if !ok {
			return
		}
		for lane := range lanes {
			if p != direct || i == 0 || lanes > 1 {
				b.stage(lane)
			}
			visit(h, lane)
		}
	}
}

// quickest is the pattern with the fewest stages that the topology has the links for.
func (t *Topology) quickest() pattern {
	switch {
	case t.RingOnly || t.World <= 2:
		return ring
	case t.Shared && t.World <= maxDirect:
		return direct
	default:
		return bruck
	}
}

// Peers lists the ranks that this rank may send to and receive from, its neighbours first.
func (t *Topology) Peers() (to, from []int) {
	for i, p := 0, t.quickest(); ; i++ {
		h, ok := p.hop(i, t.World)
		if !ok || h.first > 0 {
			return to, from
		}
		to, from = append(to, t.rank(h.distance)), append(from, t.rank(-h.distance))
	}
}
