package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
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

// layout is a topology with the host of each rank.
type layout struct {
	Topology
	hosts []int
}

func onHosts(world int, hostOf func(rank int) int) layout {
	hosts := make([]int, world)
	for rank := range hosts {
		hosts[rank] = hostOf(rank)
	}
	return layout{Topology{World: world, Hosts: NewHosts(hosts, Far)}, hosts}
}

func spreadOut(world int) layout { return onHosts(world, func(rank int) int { return rank }) }

func layouts(world int) []layout {
	random := rand.New(rand.NewPCG(5, uint64(world)))
	ringOnly := onHosts(world, func(rank int) int { return rank % 3 })
	ringOnly.RingOnly = true
	list := []layout{
		{Topology: Topology{World: world}},
		ringOnly,
		spreadOut(world),
		onHosts(world, func(rank int) int { return rank / 4 }),
		onHosts(world, func(rank int) int { return rank % 3 }),
		onHosts(world, func(rank int) int { return max(rank+3-world, 0) }), // one large host, and two of one rank
		onHosts(world, func(int) int { return random.IntN(1 + world/3) }),
	}
	near := spreadOut(world)
	near.Hosts = NewHosts(near.hosts, Near)
	if list = append(list, near); world <= maxDirect+1 {
		list = append(list, layout{Topology: Topology{World: world, Shared: true}})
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
			&testCall{kindBroadcast, Call{Count: 130, Size: min(size*64, huge), Root: world - 1}},
			&testCall{kindAllgather, Call{Count: world, Size: size}}, &testCall{kindAllgather, Call{Count: count, Size: size, Starts: starts}},
			&testCall{kindReduceScatter, Call{Count: world + 2, Size: size}},
			&testCall{kindReduceScatter, Call{Count: count, Size: size, Starts: starts}})
	}
	for _, size := range []int{8, 1024, huge} { // as in a bundle
		starts, count := uneven(4)
		list = append(list, &testCall{kindAllreduce, Call{Count: count, Size: size, Starts: starts}})
	}
	return append(list, &testCall{kindBarrier, Call{Size: 1}}, &testCall{kindBroadcast, Call{Count: 3, Size: 8}})
}

// widened has a copy that widens of each call that folds.
func widened(list []*testCall) (wide []*testCall) {
	for _, call := range list {
		if c := *call; c.Kind == kindAllreduce || c.Kind == kindReduceScatter {
			c.Widens = true
			wide = append(wide, &c)
		}
	}
	return wide
}

func blockOf(call *testCall, index, world int) int {
	if call.Starts == nil {
		return chunkOf(index, call.Count, world)
	}
	return slices.IndexFunc(*call.Starts, func(start int) bool { return start > index }) - 1
}

func planAll(l layout, call *testCall) (byRank [][]Round) {
	for l.Rank = range l.World {
		byRank = append(byRank, allRounds(l.Topology, call))
	}
	return byRank
}

func eachLayout(t *testing.T, test func(t *testing.T, l layout, plans map[*testCall][][]Round, list []*testCall)) {
	worlds := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 17}
	if !testing.Short() {
		worlds = append(worlds, 16, 19, 33, 41)
	}
	for _, world := range worlds {
		t.Run(fmt.Sprint(world), func(t *testing.T) {
			t.Parallel()
			for _, l := range layouts(world) {
				list, plans := calls(world), map[*testCall][][]Round{}
				list = append(list, widened(list)...)
				for _, call := range list {
					plans[call] = planAll(l, call)
				}
				test(t, l, plans, list)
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
			want = append(want, value{0, int32(i), 1})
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
			want = append(want, value{int32(i), int32(blockOf(call, i, world)), int32(world)})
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

// runAndCheck runs a call symbolically, checks every rank's result, and returns the number of stages.
func runAndCheck(t *testing.T, l layout, call *testCall, plans [][]Round, random *rand.Rand, unbuffered bool) (stages int) {
	world, n, inPlace := l.World, network{unbuffered: unbuffered, hosts: l.hosts}, random.IntN(2) == 0
	var results, wants [][]value
	for rank := range world {
		n.machines = append(n.machines, newMachine(rank, call, plans[rank]))
		if rank == 0 || call.Kind != kindAllreduce && call.Kind != kindAllgather {
			wants = append(wants, expected(call, rank, world))
		} else {
			wants = append(wants, wants[0])
		}
		results = append(results, load(n.machines[rank], rank, len(wants[rank]), inPlace))
	}
	n.run(random)
	// Two ranks fold to the same bits from either side.
	same := func(a, b value) bool { return a == b || world == 2 && a.n == 2 && b.n == 2 && a.index == b.index }
	for rank, m := range n.machines {
		if call.Kind == kindAllgatherBytes { // whose blocks may arrive in any order
			slices.SortFunc(results[rank], func(a, b value) int { return int(a.first - b.first) })
		}
		leftOver := false
		for _, queue := range m.inbox {
			leftOver = leftOver || len(queue) > 0
		}
		finished, known := m.finished(), m.latest()
		if !finished || leftOver || known.heard.count() != world || !slices.EqualFunc(results[rank], wants[rank], same) {
			t.Fatalf("%+v on hosts %v of %+v, rank %d, unbuffered %t: finished %t, frames left %t, heard %d\n got %v\nwant %v",
				*call, l.hosts, l.Topology, rank, unbuffered, finished, leftOver, known.heard.count(), results[rank], wants[rank])
		}
		stages = max(stages, known.stages)
	}
	return stages
}

func TestEveryScheduleFoldsInOrderHearsFromAllAndCannotDeadlock(t *testing.T) {
	eachLayout(t, func(t *testing.T, l layout, plans map[*testCall][][]Round, list []*testCall) {
		random := rand.New(rand.NewPCG(1, uint64(l.World)))
		for _, call := range list {
			for _, unbuffered := range []bool{true, false} {
				runAndCheck(t, l, call, plans[call], random, unbuffered)
			}
		}
	})
}

func TestAWriteBackFoldsBothHalvesWhereverTheyEnd(t *testing.T) {
	const size = 64
	l, random := layout{Topology: Topology{World: 2, Shared: true}}, rand.New(rand.NewPCG(3, 0))
	for _, bytes := range []int{128 << 10, 408_000, 1 << 20, 8 << 20, 17 << 20} {
		for count := bytes/size - 1; count <= bytes/size+2; count++ {
			call := &testCall{kindAllreduce, Call{Count: count, Size: size}}
			plans := planAll(l, call)
			if plans[0][0].Steps[0].Action != FoldBack {
				t.Fatalf("%+v is not by write-back", call)
			}
			runAndCheck(t, l, call, plans, random, false)
		}
	}
}

func TestEveryScheduleOpensWithTheNeighboursAndOnOneHostNeedsNoNewLinks(t *testing.T) {
	eachLayout(t, func(t *testing.T, l layout, plans map[*testCall][][]Round, _ []*testCall) {
		for call, byRank := range plans {
			for rank, rounds := range byRank {
				l.Rank = rank
				to, from := l.Peers()
				valid := !l.RingOnly || len(to) <= 1 && len(from) <= 1
				for _, r := range rounds {
					valid = valid && (l.modelled() ||
						!slices.ContainsFunc(r.Sends, func(s Send) bool { return !slices.Contains(to, s.Peer) }) &&
							!slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Peer != Local && !slices.Contains(from, s.Peer) }))
				}
				if world := l.World; world > 1 {
					first := rounds[0].Steps[slices.IndexFunc(rounds[0].Steps, func(s Step) bool { return s.Peer != Local })]
					valid = valid && rounds[0].Sends[0].Peer == (rank+1)%world && first.Peer == (rank+world-1)%world &&
						(first.After == 0 || first.Action == Fold)
				}
				if !valid {
					t.Fatalf("%+v of %+v: %+v", *call, l, rounds)
				}
			}
		}
	})
}

func TestEveryPairOfDifferentCallsIsCaughtBeforeAnyRankReturns(t *testing.T) {
	eachLayout(t, func(t *testing.T, topology layout, plans map[*testCall][][]Round, list []*testCall) {
		world := topology.World
		random := rand.New(rand.NewPCG(2, uint64(world)))
		for i, usual := range list {
			for j, other := range list[:i] {
				if world == 1 || usual.Widens && (i+j)%4 > 0 { // those differ little from the rest, so a sample does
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
