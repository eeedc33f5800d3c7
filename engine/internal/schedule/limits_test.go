package schedule

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

// excess says which limit a round breaks, if any.
func excess(r *Round, c *Call, world int) string {
	outside := func(s Span) bool {
		return s.Offset < 0 || s.Length < 0 || s.Buffer == Scratch && s.Offset+s.Length > MaxScratch ||
			s.Buffer <= Out && s.Offset+s.Length > c.Count*c.Size
	}
	for _, s := range r.Sends {
		if outside(s.From) || s.From.Length > MaxScratch || s.From.Buffer == In && s.From.Length > MaxSlice {
			return fmt.Sprintf("send %+v", s)
		}
	}
	for _, s := range r.Steps {
		foldsFrame := s.Action == Fold && s.Peer != Local || s.Action == FoldBack
		if outside(s.With) || outside(s.To) || foldsFrame && s.From.Length > MaxSlice || !foldsFrame && outside(s.From) {
			return fmt.Sprintf("step %+v", s)
		}
	}
	if len(r.Steps) > 16*world+256 {
		return fmt.Sprintf("%d steps", len(r.Steps))
	}
	return ""
}

// edgeCounts has the counts on both sides of each size at which a choice of schedule changes.
func edgeCounts(world, size int) []int {
	counts := []int{0, 1, world / 2, world - 1, world, 1 << 40}
	for _, bytes := range []int{
		4096, 32 << 10, chainAbove, bruckUpTo, MaxSlice, MaxStaged, maxRelayed / world / size * size * world, maxGathered / world, 64 << 20,
	} {
		counts = append(counts, bytes/size-1, bytes/size, bytes/size+1)
	}
	return counts
}

// unevenStarts puts nearly all elements in the first few blocks, as a bundle of very short arrays does.
func unevenStarts(count, world, blocks int) *[]int {
	starts := make([]int, world+1)
	for rank := range starts {
		starts[rank] = count * min(rank, blocks) / blocks
	}
	return &starts
}

func TestNoScheduleNeedsMoreScratchOrALongerFrameThanTheLimits(t *testing.T) {
	shapes := []Call{{Size: 1}, {Size: 2, Widens: true}, {Size: 8}, {Size: 16}}
	for _, world := range []int{2, 3, 16, 17, 26, 129, 130, 769, wire.MaxWorld} {
		t.Run(fmt.Sprint(world), func(t *testing.T) {
			t.Parallel()
			random, r := rand.New(rand.NewPCG(9, uint64(world))), &Round{}
			for _, l := range layouts(world) {
				check := func(name string, algorithm Algorithm, c Call) {
					// The last rank leads its host, and so does the most.
					l.Rank, c.Root = []int{world - 1, random.IntN(world)}[random.IntN(2)], random.IntN(world)
					r.Build(algorithm, &l.Topology, &c, 0)
					if what := excess(r, &c, world); what != "" {
						t.Fatalf("%s of %+v in %+v has %s", name, c, l.Topology, what)
					}
				}
				for _, c := range shapes {
					for _, c.Count = range edgeCounts(world, c.Size) {
						uneven, blocks, strided := c, c, c
						uneven.Starts = unevenStarts(c.Count, world, 1+random.IntN(min(world, 1<<random.IntN(11))))
						blocks.Count -= c.Count % world
						strided.Stride = 128 << 10
						check("allreduce", Allreduce, c)
						check("bundle", Allreduce, uneven)
						check("reduce", Reduce, c)
						check("reduce-scatter", ReduceScatter, []Call{c, uneven, strided}[random.IntN(3)])
						check("allgather", Allgather, []Call{blocks, uneven}[random.IntN(2)])
						check("broadcast", Broadcast, c)
						check("shuffle", []Pattern{AllToAll, ToRoot, FromRoot}[random.IntN(3)].Shuffle, blocks)
					}
				}
			}
		})
	}
}

func TestAnAllreduceOfFewerElementsThanRanksThatCannotBeGatheredIsStillRight(t *testing.T) {
	const world = 40
	for _, l := range layouts(world) {
		call := &testCall{kindAllreduce, Call{Count: world - 1, Size: 8 << 10}}
		plans := planAll(l, call)
		for _, rounds := range plans {
			require.LessOrEqual(t, scratchUsed(rounds), MaxScratch)
		}
		runAndCheck(t, l, call, plans, rand.New(rand.NewPCG(10, 0)), true)
	}
}
