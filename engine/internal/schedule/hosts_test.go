package schedule

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// traffic is what a call sends between hosts, and the links that it uses.
type traffic struct {
	mostIn, mostOut int // bytes through one host
	links           []map[int]bool
}

func measure(l layout, plans [][]Round, links []map[int]bool) traffic {
	in, out, result := map[int]int{}, map[int]int{}, traffic{links: links}
	for rank, rounds := range plans {
		for _, r := range rounds {
			for _, s := range r.Sends {
				links[rank][s.Peer], links[s.Peer][-1-rank] = true, true
				if from, to := l.hosts[rank], l.hosts[s.Peer]; from != to {
					out[from], in[to] = out[from]+s.From.Length, in[to]+s.From.Length
					result.mostOut, result.mostIn = max(result.mostOut, out[from]), max(result.mostIn, in[to])
				}
			}
		}
	}
	return result
}

func newLinks(world int) []map[int]bool {
	links := make([]map[int]bool, world)
	for rank := range links {
		links[rank] = map[int]bool{}
	}
	return links
}

func blocksOf(size int) func(rank int) int { return func(rank int) int { return rank / size } }

// uneven has hosts of 1, 2, 3 and more ranks.
func uneven(rank int) (host int) {
	for size := 1; rank >= size; size++ {
		rank, host = rank-size, host+1
	}
	return host
}

func TestStagesAndBytesThroughEachHostStayWithinTheirBounds(t *testing.T) {
	const tiny, histogram, large = 8, 416 << 10, 64 << 20
	interleaved := func(rank int) int { return rank % 4 }
	for _, c := range []struct {
		world  int
		hostOf func(rank int) int
		kind   int
		bytes  int
		stages int     // at most, or 0 for any number
		times  float64 // the most that a host receives, in multiples of the buffer
	}{
		{8, blocksOf(1), kindAllreduce, tiny, 1, 7},
		{8, blocksOf(1), kindAllreduce, 4096, 1, 7},
		{8, blocksOf(1), kindAllreduce, histogram, 2, 1.75},
		{8, blocksOf(1), kindAllreduce, large, 0, 1.75},
		{8, blocksOf(1), kindReduceScatter, histogram, 1, 0.875},
		{8, blocksOf(1), kindAllgather, histogram, 1, 0.875},
		{8, blocksOf(1), kindBroadcast, tiny, 1, 1},
		{8, blocksOf(1), kindBroadcast, histogram, 2, 1},
		{16, blocksOf(4), kindAllreduce, tiny, 1, 12},
		{16, blocksOf(4), kindAllreduce, histogram, 5, 1.7},
		{16, blocksOf(4), kindAllreduce, large, 0, 1.875},
		{16, blocksOf(4), kindAllgather, histogram, 1, 0.75},
		{16, blocksOf(4), kindAllgatherBytes, tiny, 1, 12},
		{16, blocksOf(4), kindBroadcast, histogram, 2, 1},
		{16, interleaved, kindAllreduce, tiny, 2, 12},
		{16, interleaved, kindAllreduce, histogram, 2, 3.75},
		{16, interleaved, kindAllgather, large, 0, 1},
		{16, interleaved, kindBroadcast, large, 0, 1},
		{55, uneven, kindBarrier, tiny, 2, 0},
		{55, uneven, kindAllreduce, histogram, 20, 2},
		{55, uneven, kindBroadcast, histogram, 3, 1},
		{128, blocksOf(1), kindAllreduce, histogram, 3, 2},
		{1024, blocksOf(1), kindAllreduce, tiny, 3, 1023},
		{1024, blocksOf(1), kindAllreduce, histogram, 5, 4},
		{1024, blocksOf(1), kindReduceScatter, 1 << 20, 2, 2},
		{1024, blocksOf(1), kindBroadcast, 4096, 3, 1},
		{1024, blocksOf(64), kindAllreduce, tiny, 1, 960},
		{1024, blocksOf(64), kindAllgather, 1 << 20, 16, 1},
		{1024, blocksOf(512), kindAllgatherBytes, tiny, 1, 512},
		{1024, uneven, kindBroadcast, histogram, 3, 1},
		{1024, uneven, kindAllreduce, 1 << 20, 90, 3},
		{1024, interleaved, kindAllreduce, tiny, 2, 768},
	} {
		if testing.Short() && c.world > 128 {
			continue
		}
		t.Run(fmt.Sprint(c.world, c.kind, c.bytes), func(t *testing.T) {
			t.Parallel()
			// An element stands for many bytes, which keeps the symbolic buffers small.
			size := max(c.bytes/max(1024, 2*c.world), 8)
			l, call := onHosts(c.world, c.hostOf), &testCall{c.kind, Call{Count: c.bytes / size, Size: size}}
			if c.kind == kindAllgatherBytes {
				call.Size = 1
			}
			plans := planAll(l, call)
			stages := runAndCheck(t, l, call, plans, rand.New(rand.NewPCG(6, 0)), false)
			if c.stages > 0 {
				require.LessOrEqual(t, stages, c.stages)
			}
			traffic := measure(l, plans, newLinks(c.world))
			require.LessOrEqual(t, float64(traffic.mostIn), c.times*float64(c.bytes))
			if c.bytes >= histogram {
				require.LessOrEqual(t, float64(traffic.mostOut), 1.01*c.times*float64(c.bytes))
			}
		})
	}
}

func TestAllSchedulesTogetherFitInTheUsualLimitOnDescriptors(t *testing.T) {
	for _, l := range []layout{spreadOut(129), spreadOut(1024), onHosts(1024, blocksOf(8)), onHosts(1024, uneven)} {
		links := newLinks(l.World)
		for kind, algorithm := range algorithms {
			for bytes := 8; bytes < 1<<30; bytes *= 16 {
				// A sample of ranks, with the leader of a host among them, keeps this quick.
				plans := make([][]Round, l.World)
				for _, l.Rank = range []int{0, 7, 100, l.World - 1} {
					plans[l.Rank] = make([]Round, 1)
					plans[l.Rank][0].Build(algorithm, &l.Topology, &Call{Count: bytes / 8, Size: 8, Root: kind}, 0)
					for _, s := range plans[l.Rank][0].Steps {
						links[l.Rank][-1-s.Peer] = true
					}
				}
				measure(l, plans, links)
			}
		}
		for _, peers := range links {
			require.Less(t, len(peers), 512)
		}
	}
}

func TestTheModelCountsTheStagesThatAScheduleTakes(t *testing.T) {
	for _, l := range []layout{spreadOut(2), spreadOut(8), spreadOut(70), onHosts(16, blocksOf(4))} {
		for _, bytes := range []int{8, 4 << 10, 64 << 10, 512 << 10} {
			call := &testCall{kindAllreduce, Call{Count: min(bytes/8, 512), Size: max(bytes/512, 8)}}
			stages := runAndCheck(t, l, call, planAll(l, call), rand.New(rand.NewPCG(7, 0)), false)
			require.Equal(t, l.Hosts.AllreduceCost(bytes).Stages, stages, "%d ranks, %d bytes", l.World, bytes)
		}
	}
}
