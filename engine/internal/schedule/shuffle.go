package schedule

// Pairs gives the blocks of a shuffle whose lengths differ.
type Pairs struct {
	// Lengths has the bytes of every block: by sender and then by receiver, leaving out the pairs that have none.
	Lengths     []int
	Longest     int
	InAt, OutAt []int // where this rank has its block for each rank, and the block from each
}

// Pattern says which pairs of ranks have a block in a shuffle.
type Pattern uint8

// The patterns.
const (
	AllToAll Pattern = iota + 1
	ToRoot
	FromRoot
)

// Index returns the place of a pair's block among all those of a shuffle, if it has one.
func (p Pattern) Index(from, to, root, world int) (index int, found bool) {
	switch p {
	case ToRoot:
		return from, to == root
	case FromRoot:
		return to, from == root
	default:
		return from*world + to, true
	}
}

// BlocksFrom is how many blocks a rank sends.
func (p Pattern) BlocksFrom(rank, root, world int) int {
	switch {
	case p == ToRoot:
		return 1
	case p == FromRoot && rank != root:
		return 0
	default:
		return world
	}
}

// Shuffle is the algorithm for a pattern. Without Pairs, In and Out hold blocks of Count/World elements in rank order.
func (p Pattern) Shuffle(b *Builder) {
	way := b.shuffleWay()
	// A direct all-to-all hears from every rank by itself, and ranks that have shared their lengths have done so already.
	opens := b.index == 0 && b.Pairs == nil
	if opens && (p != AllToAll || way.stages > 1) {
		Barrier(b)
		opens = false
	}
	longest := b.chunk(0).length
	if b.Pairs != nil {
		longest = b.Pairs.Longest
	}
	s, stage := b.shuffleSlices(longest, way.stages), b.index%way.stages
	// place is where this rank keeps a slice of a block that has gone so far of its distance. A stage writes one half of
	// the scratch memory while it sends from the other.
	place := func(lane, distance, gone, half int) Span {
		from := b.rank(-gone)
		to := wrap(from+distance, b.World)
		block := s.cut(b.blockOf(p, from, to), lane)
		switch gone {
		case 0:
			return block.shift(b.blockAt(p, In, to)).in(In)
		case distance:
			return block.shift(b.blockAt(p, Out, from)).in(Out)
		}
		return Span{Scratch, (2*distance + half%2) * s.bytes, block.length}
	}
	for lane := range s.lanes {
		b.alongside(lane)
		if own := s.cut(b.blockOf(p, b.Rank, b.Rank), lane); stage == 0 {
			b.copy(own.shift(b.blockAt(p, In, b.Rank)).in(In), own.shift(b.blockAt(p, Out, b.Rank)).in(Out))
		}
		for distance := 1; distance < b.World; distance++ {
			before, after := way.gone(distance, stage), way.gone(distance, stage+1)
			if before == after {
				continue
			}
			if from := place(lane, distance, before, stage); from.Length > 0 || opens {
				b.send(b.rank(after-before), from)
			}
			if to := place(lane, distance, after, stage+1); to.Length > 0 || opens {
				b.receive(b.rank(before-after), to)
			}
		}
		opens = false
	}
}

// blockOf is the extent of a pair's block, from its own start.
func (b *Builder) blockOf(p Pattern, from, to int) extent {
	switch index, found := p.Index(from, to, b.Root, b.World); {
	case !found:
		return extent{}
	case b.Pairs != nil:
		return extent{0, b.Pairs.Lengths[index]}
	default:
		return extent{0, b.Count / b.World * b.Size}
	}
}

// blockAt is where this rank has the block for a peer, in In, or the one from a peer, in Out.
func (b *Builder) blockAt(p Pattern, buffer Buffer, peer int) int {
	switch {
	case b.Pairs != nil && buffer == In:
		return b.Pairs.InAt[peer]
	case b.Pairs != nil:
		return b.Pairs.OutAt[peer]
	case p == ToRoot && buffer == In, p == FromRoot && buffer == Out:
		return 0
	default:
		return b.chunk(peer).offset
	}
}

// shuffleWay is how blocks travel: straight to their ranks, through one relay, or from neighbour to neighbour.
type shuffleWay struct{ stages, radix int }

func (t *Topology) shuffleWay() shuffleWay {
	switch {
	case t.RingOnly:
		return shuffleWay{max(t.World-1, 1), 1}
	case t.World-1 <= maxPeers:
		return shuffleWay{1, t.World}
	default:
		return shuffleWay{2, ceilRoot(t.World, 2)}
	}
}

// gone is how much of its distance a block has covered after some stages. A relay is where the last digit of the
// distance leads.
func (w shuffleWay) gone(distance, stages int) int {
	switch {
	case w.radix == 1 || stages == 0:
		return min(distance, stages)
	case stages < w.stages:
		return distance % w.radix
	default:
		return distance
	}
}

// shuffleSlices plans this round. A shuffle of several stages takes a round for each stage of each slice.
func (b *Builder) shuffleSlices(longest, stages int) slicer {
	if stages == 1 {
		return b.slices(longest, b.directSlice())
	}
	s := slicer{lanes: 1, first: b.index / stages, bytes: max(min(MaxScratch/2/b.World, b.ringSlice())/b.Size, 1) * b.Size}
	b.more = b.index%stages < stages-1 || (s.first+1)*s.bytes < longest
	return s
}
