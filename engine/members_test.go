package engine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
)

// arrays has a list for each rank, and what an allreduce of each array alone gives.
type arrays struct {
	lists [][]call.Member
	want  [][]byte
}

func addArray[T Number](a *arrays, random *rand.Rand, dtype reduce.DType, n int, op Op) {
	inputs := make([][]T, len(a.lists))
	for r := range inputs {
		inputs[r] = sample[T](random, n)
		a.lists[r] = append(a.lists[r], call.Member{DType: dtype, Data: asBytes(inputs[r])})
	}
	a.want = append(a.want, asBytes(foldInOrder(inputs, op)))
}

// mixedArrays takes turns among so many of three dtypes.
func mixedArrays(random *rand.Rand, world int, lengths []int, dtypes int, op Op) *arrays {
	a := &arrays{lists: make([][]call.Member, world)}
	for i, n := range lengths {
		switch i % dtypes {
		case 0:
			addArray[float64](a, random, reduce.Float64, n, op)
		case 1:
			addArray[int32](a, random, reduce.Int32, n, op)
		default:
			addArray[float32](a, random, reduce.Float32, n, op)
		}
	}
	return a
}

func (a *arrays) check(t *testing.T, group []*TCPCollective, arguments call.Arguments) {
	t.Helper()
	allSucceed(t, together(len(group), func(r int) error {
		own := arguments
		own.Members = a.lists[r]
		return group[r].do(&own)
	}))
	for r, list := range a.lists {
		for i, member := range list {
			require.True(t, bytes.Equal(a.want[i], member.Data), "array %d of %d, on rank %d of %d", i, len(list), r, len(group))
		}
	}
}

func TestEachArrayOfAListGetsTheBitsOfAnAllreduceOfItAlone(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		random := rand.New(rand.NewPCG(5, 0))
		for _, world := range []int{1, 2, 3, 7} {
			group := newGroup(t, world, options)
			check := func(lengths []int, dtypes int, op Op) {
				mixedArrays(random, world, lengths, dtypes, op).check(t, group, call.Arguments{Kind: call.AllreduceMany, Op: reduce.Op(op)})
			}
			for trial := range 12 {
				lengths := make([]int, random.IntN(1<<random.IntN(9)))
				for i := range lengths {
					lengths[i] = random.IntN(1 << random.IntN(9))
				}
				for range 2 { // the second call may reuse the schedule of the first
					check(lengths, 1+trial%3, []Op{Sum, Sum, Sum, Max}[trial%4])
				}
			}
			// These have the same number of elements, in other chunks, and so must not share a schedule.
			for _, lengths := range [][]int{{21, 21}, {20, 22}, {42}, {1, 41}, {21, 21}} {
				check(lengths, 1, Sum)
			}
			if world == 3 { // two full bundles, the rest of a third, and an array that is too large for any
				check(append(slices.Repeat([]int{32 << 10}, 17), 32<<10+1, 5), 1, Sum)
			}
		}
	})
}

func TestABroadcastOfAListCopiesTheRootsArrays(t *testing.T) {
	group, random := newGroup(t, 3, Options{}), rand.New(rand.NewPCG(6, 0))
	for _, root := range []int{0, 0, 2, 1} {
		for _, lengths := range [][]int{{3, 0, 5, 1}, {7, 70_000, 2, 40_000}} {
			a := mixedArrays(random, 3, lengths, 3, Sum)
			for i, member := range a.lists[root] {
				a.want[i] = bytes.Clone(member.Data)
			}
			a.check(t, group, call.Arguments{Kind: call.BroadcastMany, Root: root})
		}
	}
}

func TestListsOfOtherLengthsOrDtypesAreAMismatch(t *testing.T) {
	list := func(first reduce.DType, cut int) []call.Member {
		data := make([]byte, 64)
		return []call.Member{{DType: first, Data: data[:cut]}, {DType: reduce.Float32, Data: data[cut:]}}
	}
	for _, other := range [][]call.Member{list(reduce.Float32, 40), list(reduce.Int32, 24)} {
		group, lists := newGroup(t, 2, Options{}), [][]call.Member{list(reduce.Float32, 24), other}
		for _, err := range together(2, func(r int) error {
			return group[r].do(&call.Arguments{Kind: call.AllreduceMany, Op: reduce.Sum, Members: lists[r]})
		}) {
			require.ErrorContains(t, err, "2 arrays with keys, shapes and dtypes")
		}
	}
}

func TestASteadyStateAllreduceOfAListAllocatesNothing(t *testing.T) {
	c := newGroup(t, 1, Options{})[0]
	list := mixedArrays(rand.New(rand.NewPCG(7, 0)), 1, slices.Repeat([]int{9}, 500), 3, Sum).lists[0]
	arguments := call.Arguments{Kind: call.AllreduceMany, Op: reduce.Sum, Members: list}
	var err error
	require.Zero(t, testing.AllocsPerRun(500, func() { err = c.do(&arguments) }))
	require.NoError(t, err)
}

// BenchmarkListOfSmallArrays sets a list of 500 arrays against copying them into one, reducing that, and copying back.
func BenchmarkListOfSmallArrays(b *testing.B) {
	for _, world := range []int{2, 4} {
		for _, n := range []int{10, 100, 1000} {
			for _, way := range []string{"list", "flattened"} {
				b.Run(fmt.Sprintf("%d ranks/%d float32/%s", world, n, way), func(b *testing.B) {
					group := newGroup(b, world, Options{})
					b.ResetTimer()
					allSucceed(b, together(world, func(r int) (err error) {
						list, flat := call.Arguments{Kind: call.AllreduceMany, Op: reduce.Sum}, make([]float32, 500*n)
						for range 500 {
							list.Members = append(list.Members, call.Member{DType: reduce.Float32, Data: make([]byte, 4*n)})
						}
						for i := 0; i < b.N && err == nil; i++ {
							if way == "list" {
								err = group[r].do(&list)
								continue
							}
							for k, member := range list.Members {
								copy(asBytes(flat[k*n:]), member.Data)
							}
							err = Allreduce(group[r], flat, Sum)
							for k, member := range list.Members {
								copy(member.Data, asBytes(flat[k*n:]))
							}
						}
						return err
					}))
				})
			}
		}
	}
}
