package schedule

// Network holds the figures by which the cost model picks a schedule between hosts. Only their ratios matter. They are
// whole picoseconds, so that no CPU's rounding can make one rank pick differently.
type Network struct {
	Stage   int // one way across it
	Byte    int // through a host's interface
	Message int // of a rank's CPU, to send or receive a frame
}

// The networks that the model knows. The ranks agree on one at set-up.
var (
	// Far is a cloud's network of 50 µs and 10 Gbit/s, where stages set the time.
	Far = Network{Stage: 50e6, Byte: 800, Message: 2e6}
	// Near has so little latency that the CPU's time for each message is the limit.
	Near = Network{Stage: 5e6, Byte: 250, Message: 15e6}
)

// copyTime is that to copy or fold a byte within a host.
const copyTime = 100

// withIncast adds the loss when many hosts send to one at once. It hands the largest calls to the ring.
func withIncast(bytes int) int { return bytes + bytes/20 }

const (
	// maxPeers is the most ranks that one schedule sends to. It bounds the descriptors that a rank needs.
	maxPeers = 128
	// maxGathered is the most that an allreduce gathers, and maxRelayed the most that it sends through relays. Both are
	// bounded by the scratch memory.
	maxGathered, maxRelayed = 8 << 20, 2 << 20
)

// canGather reports whether a buffer of so many bytes from every rank fits in the scratch memory.
func canGather(bytes, world int) bool { return world*bytes <= maxGathered }

// Cost is the model's estimate for a schedule.
type Cost struct {
	Stages   int // network latencies, one after another
	Bytes    int // through the busiest interface, one way
	Messages int // that the busiest rank sends, or waits for within its host
	Copied   int // bytes that the busiest rank copies or folds
}

// Picoseconds is the time that a schedule takes.
func (n *Network) Picoseconds(c Cost) int {
	return c.Stages*n.Stage + c.Bytes*n.Byte + c.Messages*n.Message + c.Copied*copyTime
}

func (c Cost) plus(d Cost) Cost {
	return Cost{c.Stages + d.Stages, c.Bytes + d.Bytes, c.Messages + d.Messages, c.Copied + d.Copied}
}

// cheapest keeps the choice that costs least so far.
type cheapest[T any] struct {
	network *Network
	choice  T
	cost    Cost
	found   bool
}

func (c *cheapest[T]) offer(choice T, cost Cost) {
	if !c.found || c.network.Picoseconds(cost) < c.network.Picoseconds(c.cost) {
		c.choice, c.cost, c.found = choice, cost, true
	}
}

// ceilRoot is the smallest number whose given power reaches n.
func ceilRoot(n, power int) (root int) {
	for reach := 0; reach < n; {
		root, reach = root+1, 1
		for range power {
			reach *= root
		}
	}
	return root
}

// candidateRoutes has the lowest radix for each of one, two and three stages, where its links fit, and the ring.
func candidateRoutes(hosts int) (routes []route) {
	for stages := 1; stages <= 3; stages++ {
		if radix := max(ceilRoot(hosts, stages), 2); (radix-1)*stages <= maxPeers {
			routes = append(routes, route(radix))
		}
	}
	return append(routes, ring)
}

// exchangeCost is that of giving every leader all ranks' parts, which have some length in total, and at most longest.
func (h *Hosts) exchangeCost(r route, total, longest int) (c Cost) {
	world, hosts := len(h.ranks), h.count()
	if r == ring {
		return Cost{Stages: min(hosts, world-1), Bytes: total * (world - 1) / world, Messages: world - 1}
	}
	for held := 1; held < hosts; held *= int(r) {
		c.Stages++
		c.Messages += min(int(r), (hosts+held-1)/held) - 1
	}
	// The largest host sends its part once for each of the others.
	c.Bytes = min(h.largest*longest, total) * (hosts - 1)
	if hosts > 2 {
		c.Bytes = withIncast(c.Bytes)
	}
	return c
}

// treeCost is that of collecting within a host, and then distributing so many bytes.
func (h *Hosts) treeCost(r route, bytes int) (c Cost) {
	for span := 1; span < h.largest && r != ring; span *= fanOut {
		children := min(fanOut, (h.largest+span-1)/span) - 1
		c = c.plus(Cost{Messages: 2 * children, Copied: children * bytes})
	}
	return c
}

// bestRoute is the cheapest way to give every rank all ranks' parts.
func (h *Hosts) bestRoute(total, longest int) (route, Cost) {
	best := cheapest[route]{network: &h.network}
	for _, r := range h.routes {
		best.offer(r, h.exchangeCost(r, total, longest).plus(h.treeCost(r, total)))
	}
	return best.choice, best.cost
}

// bestReduction is the cheapest way to leave each rank with one reduced chunk. Only the ring moves running folds, which
// are width times as long as the inputs after its first hop.
func (h *Hosts) bestReduction(total, longest, width int) (reduction, Cost) {
	best := cheapest[reduction]{network: &h.network}
	world := len(h.ranks)
	best.offer(roundTheRing, Cost{
		Stages: min(h.crossings, world-1), Bytes: h.mostEntries * total * (1 + width*(world-2)) / world,
		Messages: world - 1, Copied: total,
	})
	if world-1 <= maxPeers {
		// The largest host sends, or receives, a chunk for each pair of its ranks and the others.
		pairs := h.largest * (world - h.largest)
		best.offer(direct, Cost{Stages: 1, Bytes: withIncast(pairs * longest), Messages: world - 1, Copied: total})
	}
	if world > fanOut && world*longest <= maxRelayed {
		best.offer(relayed, Cost{
			Stages: 2, Bytes: withIncast(2 * h.largest * world * longest), Messages: 2 * teamCount(world), Copied: 2 * total,
		})
	}
	return best.choice, best.cost
}

func (h *Hosts) bestAllreduce(total, longest, width int) (allreducePlan, Cost) {
	best := cheapest[allreducePlan]{network: &h.network}
	world := len(h.ranks)
	for _, r := range h.routes {
		if r != ring && canGather(total, world) {
			folding := Cost{Copied: (world - 1) * total}
			best.offer(allreducePlan{gathered, r}, h.exchangeCost(r, world*total, total).plus(h.treeCost(r, total)).plus(folding))
		}
	}
	reduction, reducing := h.bestReduction(total, longest, width)
	r, sharing := h.bestRoute(total, longest)
	best.offer(allreducePlan{reduction, r}, reducing.plus(sharing))
	return best.choice, best.cost
}

func (h *Hosts) bestBroadcast(total int) (spread, route) {
	type choice struct {
		spread
		route
	}
	best := cheapest[choice]{network: &h.network}
	hosts := h.count()
	for _, r := range h.routes {
		if r != ring && total <= MaxSlice {
			// In each stage, a host that has the data sends it to all its peers.
			c := h.exchangeCost(r, 0, 0)
			c.Bytes = c.Messages * total
			best.offer(choice{inBarrier, r}, c.plus(h.treeCost(r, total)))
		}
	}
	if hosts-1 <= maxPeers {
		c := Cost{Stages: 2, Bytes: withIncast(total) + min(scatterSlice(total), total), Messages: hosts - 1}
		best.offer(choice{spread: scattered}, c.plus(h.treeCost(route(hosts), total)))
	}
	_, barrier := h.bestRoute(0, 0)
	chain := Cost{Stages: hosts - 1, Bytes: total + (hosts-2)*min(chainSliceBetweenHosts, total), Messages: len(h.ranks)}
	best.offer(choice{spread: chained}, barrier.plus(chain))
	return best.choice.spread, best.choice.route
}

// AllreduceCost is the model's estimate for an allreduce of so many bytes.
func (h *Hosts) AllreduceCost(bytes int) Cost {
	_, cost := h.bestAllreduce(bytes, (bytes+len(h.ranks)-1)/len(h.ranks), 1)
	return cost
}
