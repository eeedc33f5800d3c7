package schedule

import "slices"

// Topology is what the ranks agreed when they connected.
type Topology struct {
	Rank, World int
	Hosts       *Hosts // or nil, if no link has a network's latency
	Shared      bool   // every rank shares memory with the next
	RingOnly    bool   // a rank has links to its two neighbours alone
}

// rank is the rank at a distance round the ring from this one, no further than a full turn either way.
func (t *Topology) rank(distance int) int { return wrap(t.Rank+distance, t.World) }

// wrap brings an index that is at most one turn out into a cycle of some length.
func wrap(index, length int) int {
	switch {
	case index < 0:
		return index + length
	case index >= length:
		return index - length
	default:
		return index
	}
}

// Peers lists the ranks that this rank sends to and receives from in the smallest calls, its neighbours first.
func (t *Topology) Peers() (to, from []int) {
	var r Round
	r.Build(Barrier, t, &Call{Size: 1}, 0)
	for _, s := range r.Sends {
		if !slices.Contains(to, s.Peer) {
			to = append(to, s.Peer)
		}
	}
	for _, s := range r.Steps {
		if !slices.Contains(from, s.Peer) {
			from = append(from, s.Peer)
		}
	}
	return to, from
}

// Hosts says which ranks share a host, and so a network interface. It never changes.
//
// A rank's position is its place when the ranks are sorted by host. A host's last rank is its leader.
type Hosts struct {
	ranks     []int // by position
	positions []int // by rank
	hostAt    []int // by position
	starts    []int // the first position of each host, and then the number of ranks

	network     Network
	largest     int     // the most ranks on one host
	consecutive bool    // every rank's position is its rank
	crossings   int     // the links of the ring that join two hosts
	mostEntries int     // the most of those that lead to one host
	routes      []route // the candidates for sharing data out
}

// NewHosts takes a label for each rank, which is equal for those of one host. It returns nil if all are equal.
func NewHosts(labels []int, network Network) *Hosts {
	world := len(labels)
	h := &Hosts{network: network, positions: make([]int, world), starts: []int{0}}
	placed := map[int]bool{}
	for first, label := range labels {
		if placed[label] {
			continue
		}
		placed[label] = true
		entries := 0
		for rank := first; rank < world; rank++ {
			if labels[rank] != label {
				continue
			}
			h.positions[rank] = len(h.ranks)
			h.ranks, h.hostAt = append(h.ranks, rank), append(h.hostAt, len(h.starts)-1)
			if labels[wrap(rank-1, world)] != label {
				entries++
			}
		}
		h.largest = max(h.largest, len(h.ranks)-h.starts[len(h.starts)-1])
		h.crossings, h.mostEntries = h.crossings+entries, max(h.mostEntries, entries)
		h.starts = append(h.starts, len(h.ranks))
	}
	if h.count() == 1 {
		return nil
	}
	h.consecutive, h.routes = slices.IsSorted(h.ranks), candidateRoutes(h.count())
	return h
}

func (h *Hosts) count() int { return len(h.starts) - 1 }

// units divides the ranks into the parties of an exchange: whole hosts, or single ranks.
type units struct {
	order   *Hosts // or nil, if a rank's position is its rank
	byHost  bool
	count   int
	own     int  // this rank's unit
	here    int  // and its position
	natural bool // a unit is a rank, and the next unit is the next rank
}

func (t *Topology) units(r route) units {
	h := t.Hosts
	switch {
	case h == nil || t.RingOnly || h.largest == 1 || h.consecutive && r == ring:
		return units{count: t.World, own: t.Rank, here: t.Rank, natural: true}
	case r == ring:
		return units{order: h, count: t.World, own: h.positions[t.Rank], here: h.positions[t.Rank]}
	default:
		return units{order: h, byHost: true, count: h.count(), own: h.hostAt[h.positions[t.Rank]], here: h.positions[t.Rank]}
	}
}

func (u *units) rankAt(position int) int {
	if u.order == nil {
		return position
	}
	return u.order.ranks[position]
}

func (u *units) positionOf(rank int) int {
	if u.order == nil {
		return rank
	}
	return u.order.positions[rank]
}

// start is the first position of a unit. That of unit number count is the number of ranks.
func (u *units) start(unit int) int {
	if u.byHost {
		return u.order.starts[unit]
	}
	return unit
}

func (u *units) unitOf(rank int) int {
	if u.byHost {
		return u.order.hostAt[u.positionOf(rank)]
	}
	return u.positionOf(rank)
}

// leader is the rank that speaks for a unit.
func (u *units) leader(unit int) int { return u.rankAt(u.start(unit+1) - 1) }

// leads reports whether this rank speaks for its unit.
func (u *units) leads() bool { return u.here == u.start(u.own+1)-1 }

// away is the unit at a distance from this rank's.
func (u *units) away(distance int) int { return wrap(u.own+distance, u.count) }
