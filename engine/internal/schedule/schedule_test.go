package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

// huge is an element size that makes a few elements span several slices.
const huge = 256 << 10

const (
	kindAllreduce = iota
	kindAllgatherBytes
	kindBroadcast
	kindAllgather
	kindReduceScatter
	kindBarrier
)

var algorithms = []Algorithm{Allreduce, AllgatherBlocks, Broadcast, Allgather, ReduceScatter, Barrier}

type testCall struct {
	Kind int
	Call
}

func topologies(world int) []Topology {
	list := []Topology{{World: world}, {World: world, OneHost: true, RingOnly: true}}
	if world <= maxDirect+1 {
		list = append(list, Topology{World: world, OneHost: true, Shared: true}, Topology{World: world, RingOnly: true})
	}
	return list
}

func calls(world int) []*testCall {
	list := []*testCall{{kindAllgatherBytes, Call{Size: 1}}}
	for _, shape := range [][2]int{
		{0, 8}, {1, 8}, {world - 1, 512}, {world, 4096}, {world + 1, 8}, {63, 64}, {64, 64}, {2*world + 1, 4096},
		{3*world + 2, 1024},
		{3*world - 1, huge}, {9*world + 1, huge},
	} {
		list = append(list, &testCall{kindAllreduce, Call{Count: shape[0], Size: shape[1]}})
	}
	uneven := func(most int) (*[]int, int) {
		starts := []int{0}
		for rank := range world {
			starts = append(starts, starts[rank]+(rank*7+3)%5*most/4)
		}
		return &starts, starts[world]
	}
	for _, size := range []int{8, huge} {
		starts, count := uneven(9)
		list = append(list,
			&testCall{kindBroadcast, Call{Count: 11, Size: size, Root: world / 2}},
			&testCall{kindAllgather, Call{Count: world, Size: size}}, &testCall{kindAllgather, Call{Count: count, Size: size, Starts: starts}},
			&testCall{kindReduceScatter, Call{Count: world + 2, Size: size}},
			&testCall{kindReduceScatter, Call{Count: count, Size: size, Starts: starts}})
	}
	return append(list, &testCall{kindBarrier, Call{Size: 1}}, &testCall{kindBroadcast, Call{Count: 3, Size: 8}})
}

func blockOf(call *testCall, index, world int) int {
	if call.Starts == nil {
		return chunkOf(index, call.Count, world)
	}
	return slices.IndexFunc(*call.Starts, func(start int) bool { return start > index }) - 1
}

func eachTopology(t *testing.T, test func(t *testing.T, topology Topology, plans map[*testCall][][]Round, list []*testCall)) {
	for world := 1; world <= 64; world++ {
		t.Run(fmt.Sprint(world), func(t *testing.T) {
			t.Parallel()
			for _, topology := range topologies(world) {
				list, plans := calls(world), map[*testCall][][]Round{}
				for _, call := range list {
					for topology.Rank = range world {
						plans[call] = append(plans[call], allRounds(topology, call))
					}
				}
				test(t, topology, plans, list)
			}
		})
	}
}

// chunkOf finds an element's chunk by dealing the elements out, as the documentation describes.
func chunkOf(index, count, world int) int {
	for chunk := 0; ; chunk++ {
		size := count / world
		if chunk < count%world {
			size++
		}
		if index -= size; index < 0 {
			return chunk
		}
	}
}

// expected is the result of a call on one rank.
func expected(call *testCall, rank, world int) (want []value) {
	switch call.Kind {
	case kindAllgatherBytes:
		for i := range world {
			want = append(want, value{0, int32((rank - i + world) % world), 1})
		}
	case kindBroadcast:
		for i := 0; i < call.Count && rank != call.Root; i++ {
			want = append(want, value{int32(i), int32(call.Root), 1})
		}
	case kindAllgather:
		for i, first := 0, 0; i < call.Count; i++ {
			if blockOf(call, i, world) != blockOf(call, first, world) {
				first = i
			}
			want = append(want, value{int32(i - first), int32(blockOf(call, i, world)), 1})
		}
	case kindReduceScatter:
		for i := range call.Count {
			if blockOf(call, i, world) == rank {
				want = append(want, value{int32(i), int32((rank + 1) % world), int32(world)})
			}
		}
	case kindAllreduce:
		for i := range call.Count {
			want = append(want, value{int32(i), int32(chunkOf(i, call.Count, world)), int32(world)})
		}
	}
	return want
}

func load(m *machine, rank, results int, inPlace bool) (result []value) {
	input := make([]value, m.call.Count)
	if m.call.Kind == kindAllgatherBytes {
		input = make([]value, 1)
	}
	for i := range input {
		input[i] = value{int32(i), int32(rank), 1}
	}
	if result = make([]value, results); inPlace && m.call.Kind == kindAllreduce {
		result = input
	}
	m.memory = [...][]value{In: input, Out: result, Blocks: result, Scratch: make([]value, scratchUsed(m.rounds)/m.call.Size)}
	return result
}

func scratchUsed(rounds []Round) (end int) {
	for _, r := range rounds {
		for _, s := range r.Steps {
			if s.To.Buffer == Scratch {
				end = max(end, s.To.Offset+s.To.Length)
			}
		}
	}
	return end
}

func TestEveryScheduleFoldsInOrderHearsFromAllAndCannotDeadlock(t *testing.T) {
	eachTopology(t, func(t *testing.T, topology Topology, plans map[*testCall][][]Round, list []*testCall) {
		world := topology.World
		random := rand.New(rand.NewPCG(1, uint64(world)))
		for _, call := range list {
			inPlace := random.IntN(2) == 0
			for _, unbuffered := range []bool{true, false} {
				inPlace = !inPlace
				n := network{unbuffered: unbuffered}
				var results, wants [][]value
				for rank := range world {
					n.machines = append(n.machines, newMachine(rank, call, plans[call][rank]))
					wants = append(wants, expected(call, rank, world))
					results = append(results, load(n.machines[rank], rank, len(wants[rank]), inPlace))
				}
				n.run(random)
				for rank, m := range n.machines {
					// Two ranks fold to the same bits from either side.
					same := func(a, b value) bool { return a == b || world == 2 && a.n == 2 && b.n == 2 && a.index == b.index }
					leftOver := false
					for _, queue := range m.inbox {
						leftOver = leftOver || len(queue) > 0
					}
					if !m.finished() || leftOver || m.heard != 1<<world-1 || !slices.EqualFunc(results[rank], wants[rank], same) {
						t.Fatalf("%+v of %+v, rank %d, unbuffered %t: finished %t, frames left %t, heard %b\n got %v\nwant %v",
							*call, topology, rank, unbuffered, m.finished(), leftOver, m.heard, results[rank], wants[rank])
					}
				}
			}
		}
	})
}

func TestEveryScheduleOpensWithTheNeighboursAndUsesOnlyItsLinks(t *testing.T) {
	eachTopology(t, func(t *testing.T, topology Topology, plans map[*testCall][][]Round, _ []*testCall) {
		for call, byRank := range plans {
			for rank, rounds := range byRank {
				topology.Rank = rank
				to, from := topology.Peers()
				valid := true
				for _, r := range rounds {
					valid = valid && !slices.ContainsFunc(r.Sends, func(s Send) bool { return !slices.Contains(to, s.Peer) }) &&
						!slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Peer != Local && !slices.Contains(from, s.Peer) })
				}
				if world := topology.World; world > 1 {
					first := rounds[0].Steps[slices.IndexFunc(rounds[0].Steps, func(s Step) bool { return s.Peer != Local })]
					valid = valid && rounds[0].Sends[0].Peer == (rank+1)%world && first.Peer == (rank+world-1)%world &&
						(first.After == 0 || first.Action == Fold)
				}
				if !valid {
					t.Fatalf("%+v of %+v: %+v", *call, topology, rounds)
				}
			}
		}
	})
}

func TestEveryPairOfDifferentCallsIsCaughtBeforeAnyRankReturns(t *testing.T) {
	eachTopology(t, func(t *testing.T, topology Topology, plans map[*testCall][][]Round, list []*testCall) {
		world := topology.World
		random := rand.New(rand.NewPCG(2, uint64(world)))
		for i, usual := range list {
			for _, other := range list[:i] {
				if world == 1 {
					continue
				}
				// A run of ranks, from one to all but one, makes the other call.
				first, deviants := random.IntN(world), []int{1, world - 1, 1 + random.IntN(world-1)}[random.IntN(3)]
				n := network{unbuffered: random.IntN(2) == 0}
				for rank := range world {
					call := usual
					if (rank-first+world)%world < deviants {
						call = other
					}
					n.machines = append(n.machines, newMachine(rank, call, plans[call][rank]))
				}
				n.run(random)
				caught := slices.ContainsFunc(n.machines, func(m *machine) bool { return m.sawMismatch })
				if returned := slices.ContainsFunc(n.machines, (*machine).finished); !caught || returned {
					t.Fatalf("%+v against %+v in %+v: caught %t, returned %t", *usual, *other, topology, caught, returned)
				}
			}
		}
	})
}

func TestScratchAndRoundsDoNotGrowWithTheBuffer(t *testing.T) {
	for _, world := range []int{2, 3, 16, 64, wire.MaxWorld} {
		for _, topology := range topologies(world) {
			for _, call := range calls(world) {
				for _, count := range []int{511, world - 1, 4095, 1 << 13, 1 << 20, 1 << 40} {
					var r Round
					r.Build(algorithms[call.Kind], &topology, &Call{Count: count, Size: 8}, 0)
					require.LessOrEqual(t, scratchUsed([]Round{r}), MaxScratch)
					require.LessOrEqual(t, len(r.Steps), 12*world+16)
					require.False(t, slices.ContainsFunc(r.Steps, func(s Step) bool {
						return s.Action == Fold && s.Peer != Local && s.To.Length > MaxSlice
					}))
					require.False(t, slices.ContainsFunc(r.Sends, func(s Send) bool {
						return s.From.Length > MaxScratch || s.From.Buffer == In && s.From.Length > MaxSlice
					}))
				}
			}
		}
	}
}
