package execute

import (
	"slices"
	"unsafe"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// shuffle moves blocks of any lengths between pairs of ranks, in two phases. In the first, every rank learns every length,
// which a relay needs too. The blocks then go straight into a result of the right size.
type shuffle struct {
	pairs  schedule.Pairs
	starts []int    // of each rank's lengths
	parts  [][]byte // the plan's, during the first phase
}

func intBytes(values []int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 8*len(values))
}

func (r *Runner) shareLengths() {
	s, plan, world := &r.shuffle, r.plan, r.topology.World
	s.starts = append(s.starts[:0], 0)
	for rank := range world {
		s.starts = append(s.starts, s.starts[rank]+plan.Shuffle.BlocksFrom(rank, plan.Sizes.Root, world))
	}
	count := s.starts[world]
	s.pairs.Lengths = slices.Grow(s.pairs.Lengths[:0], count)[:count]
	s.parts, plan.Parts, r.nextPhase = plan.Parts, nil, (*Runner).moveBlocks
	sizes := schedule.Call{Count: count, Size: 8, Root: plan.Sizes.Root, Starts: &s.starts}
	r.startSchedule(schedule.Allgather, sizes, intBytes(plan.Lengths), intBytes(s.pairs.Lengths))
}

// length is that of a pair's block.
func (r *Runner) length(from, to int) int {
	if index, found := r.plan.Shuffle.Index(from, to, r.plan.Sizes.Root, r.topology.World); found {
		return r.shuffle.pairs.Lengths[index]
	}
	return 0
}

// checkLengths gives the same answer on every rank.
func (r *Runner) checkLengths() (excess []wire.Fact) {
	lengths := r.shuffle.pairs.Lengths
	if slices.Min(lengths) < 0 || slices.Max(lengths) > wire.MaxBlock {
		return failure.ImpossibleLength()
	}
	for to := range r.topology.World {
		total := 0
		for from := range r.topology.World {
			total += r.length(from, to)
		}
		if int64(total) > r.blocks.maxGather {
			return failure.AlltoallTooLarge(to, total, r.blocks.maxGather)
		}
	}
	return nil
}

func (r *Runner) moveBlocks() {
	pairs, rank, world := &r.shuffle.pairs, r.topology.Rank, r.topology.World
	r.plan.Parts, r.shuffle.parts = r.shuffle.parts, nil
	if excess := r.checkLengths(); excess != nil {
		r.halt(judge.OverLimit{Facts: excess})
		return
	}
	pairs.Longest, pairs.InAt, pairs.OutAt = slices.Max(pairs.Lengths), pairs.InAt[:0], pairs.OutAt[:0]
	sent, size := 0, aligned(entrySize*world)
	for peer := range world {
		pairs.InAt, pairs.OutAt = append(pairs.InAt, sent), append(pairs.OutAt, size)
		sent, size = sent+r.length(rank, peer), size+aligned(r.length(peer, rank))
	}
	result, ok := r.allocate(size)
	if !ok {
		return
	}
	for peer, at := range pairs.OutAt {
		putEntry(result, peer, at, r.length(peer, rank))
	}
	r.startSchedule(r.plan.Shuffle.Shuffle, schedule.Call{Size: 1, Root: r.plan.Sizes.Root, Pairs: pairs}, nil, result)
}
