package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// program is a call whose buffers differ between ranks.
type program struct {
	algorithm Algorithm
	// of gives a rank's call, the elements of its In and its Out, and the result that it must get.
	of func(rank int) (call Call, in, out int, want []value)
	// hearsAll is false for the second phase of a call, which need not.
	hearsAll bool
}

// shuffleOf has blocks of count(from, to) elements. Unless it is even, the schedule is told each length.
func shuffleOf(p Pattern, world, root, size int, even bool, count func(from, to int) int) program {
	has := func(from, to int) bool {
		return p == AllToAll || p == ToRoot && to == root || p == FromRoot && from == root
	}
	inAt, lengths := make([][]int, world), []int{}
	for from := range world {
		inAt[from] = []int{0}
		for to := range world {
			length := 0
			if has(from, to) {
				length = count(from, to) * size
				lengths = append(lengths, length)
			}
			inAt[from] = append(inAt[from], inAt[from][to]+length)
		}
	}
	return program{p.Shuffle, func(rank int) (call Call, in, out int, want []value) {
		pairs := &Pairs{Lengths: lengths, Longest: slices.Max(lengths), InAt: inAt[rank]}
		for from := range world {
			pairs.OutAt = append(pairs.OutAt, len(want)*size)
			for i := inAt[from][rank] / size; i < inAt[from][rank+1]/size; i++ {
				want = append(want, value{int32(i), int32(from), 1})
			}
		}
		if call = (Call{Size: size, Root: root, Pairs: pairs}); even {
			call.Count, call.Pairs = world*count(0, 0), nil
		}
		return call, inAt[rank][world] / size, len(want), want
	}, even}
}

func reduceOf(world, root, count, size int, widens bool) program {
	return program{Reduce, func(rank int) (call Call, in, out int, want []value) {
		if call = (Call{Count: count, Size: size, Root: root, Widens: widens}); rank != root {
			return call, count, MaxStaged / size, nil
		}
		return call, count, count, expected(&testCall{kindAllreduce, call}, rank, world)
	}, true}
}

// run checks a program's results symbolically, and returns its stages and every rank's rounds.
func (p program) run(t *testing.T, l layout, unbuffered bool) (stages int, plans [][]Round) {
	n, shared, wants := network{unbuffered: unbuffered, hosts: l.hosts}, &testCall{}, [][]value{}
	for l.Rank = range l.World {
		call, in, out, want := p.of(l.Rank)
		var rounds []Round
		for topology, more := l.Topology, true; more; {
			var r Round
			more = r.Build(p.algorithm, &topology, &call, len(rounds))
			rounds = append(rounds, r)
		}
		require.LessOrEqual(t, scratchUsed(rounds), MaxScratch)
		shared.Size, shared.Widens = call.Size, call.Widens
		m := newMachine(l.Rank, shared, rounds)
		m.memory[In], m.memory[Out], m.memory[Scratch] = make([]value, in), make([]value, out), make([]value, scratchUsed(rounds)/call.Size)
		for i := range in {
			m.memory[In][i] = value{int32(i), int32(l.Rank), 1}
		}
		n.machines, wants, plans = append(n.machines, m), append(wants, want), append(plans, rounds)
		if first := slices.IndexFunc(rounds[0].Steps, func(s Step) bool { return s.Peer != Local }); p.hearsAll && l.World > 1 {
			require.Equal(t, [2]int{l.rank(1), l.rank(-1)}, [2]int{rounds[0].Sends[0].Peer, rounds[0].Steps[first].Peer})
		}
	}
	n.run(rand.New(rand.NewPCG(8, uint64(l.World))))
	same := func(a, b value) bool { return a == b || l.World == 2 && a.n == 2 && b.n == 2 && a.index == b.index }
	for rank, m := range n.machines {
		if !m.finished() || p.hearsAll && m.known[len(m.known)-1].heard.count() != l.World || !slices.EqualFunc(m.memory[Out][:len(wants[rank])], wants[rank], same) {
			t.Fatalf("rank %d of %+v: finished %t\n got %v\nwant %v", rank, l, m.finished(), m.memory[Out], wants[rank])
		}
		for _, queue := range m.inbox {
			require.Empty(t, queue)
		}
		stages = max(stages, m.latest().stages)
	}
	return stages, plans
}

func TestShufflesAndReducesDeliverOnEveryLayoutAndCannotDeadlock(t *testing.T) {
	const size = 32 << 10
	for _, world := range []int{1, 2, 3, 4, 7, 12, 17} {
		t.Run(fmt.Sprint(world), func(t *testing.T) {
			t.Parallel()
			var programs []program
			for _, widens := range []bool{false, true} {
				programs = append(programs, reduceOf(world, 0, 5, size, widens), reduceOf(world, world/2, 67, size, widens),
					reduceOf(world, world-1, 70*world+3, size, widens))
			}
			for _, p := range []Pattern{AllToAll, ToRoot, FromRoot} {
				for _, count := range []int{0, 1, 70} {
					programs = append(programs, shuffleOf(p, world, world/2, size, true, func(_, _ int) int { return count }))
				}
				programs = append(programs, shuffleOf(p, world, world/3, size, false, func(from, to int) int { return (3*from + 5*to + 1) % 4 * 23 }))
			}
			for _, l := range layouts(world) {
				for _, p := range programs {
					p.run(t, l, true)
					_, plans := p.run(t, l, false)
					for _, links := range measure(spreadOut(world), plans, newLinks(world)).links {
						require.True(t, !l.RingOnly || len(links) <= 2)
					}
				}
			}
		})
	}
}

func TestAShuffleTakesOneStageWhereTheLinksFitAndARelayWhereNot(t *testing.T) {
	for _, c := range []struct {
		world, stages, links int
		pattern              Pattern
	}{{8, 1, 14, AllToAll}, {8, 1, 14, ToRoot}, {8, 1, 14, FromRoot}, {129, 1, 256, AllToAll}, {130, 4, 70, AllToAll}, {300, 5, 110, ToRoot}} {
		l := spreadOut(c.world)
		stages, plans := shuffleOf(c.pattern, c.world, 3, 8, true, func(_, _ int) int { return 2 }).run(t, l, false)
		require.LessOrEqual(t, stages, c.stages, c)
		traffic := measure(l, plans, newLinks(c.world))
		require.LessOrEqual(t, traffic.mostIn, min(c.stages, 2)*16*(c.world-1), c)
		for _, links := range traffic.links {
			require.LessOrEqual(t, len(links), c.links, c)
		}
	}
}
