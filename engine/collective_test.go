package engine

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

// foldInOrder states the fold order afresh: chunk c starts at rank c, and goes round the ring.
func foldInOrder[T Number](inputs [][]T, op Op) []T {
	world, n := len(inputs), len(inputs[0])
	result := make([]T, 0, n)
	for chunk := range world {
		for range (n + world - 1 - chunk) / world {
			i := len(result)
			acc := inputs[chunk][i]
			for k := 1; k < world; k++ {
				switch x := inputs[(chunk+k)%world][i]; op {
				case Sum:
					acc += x
				case Max:
					acc = max(acc, x)
				case Min:
					acc = min(acc, x)
				}
			}
			if math.IsNaN(float64(acc)) {
				acc = T(math.Float64frombits(0x7FF8 << 48))
			}
			result = append(result, acc)
		}
	}
	return result
}

// sample has values of many magnitudes, so that a float sum in any other order differs, and integer sums wrap.
func sample[T Number](random *rand.Rand, n int) []T {
	special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1)}
	data := make([]T, n)
	for i := range data {
		switch bits := random.Uint64(); {
		case T(1)/2 == 0:
			data[i] = T(bits)
		case bits%64 == 0:
			data[i] = T(special[random.IntN(len(special))])
		default:
			data[i] = T(float64(int32(bits>>32)) / float64(uint32(bits)>>(bits>>8%24)|1))
		}
	}
	return data
}

func checkAllreduce[T Number](t require.TestingT, group []*TCPCollective, seed uint64, n int, op Op) {
	random := rand.New(rand.NewPCG(seed, 0))
	data := make([][]T, len(group))
	for r := range data {
		data[r] = sample[T](random, n)
	}
	want := foldInOrder(data, op)
	allSucceed(t, together(len(group), func(r int) error { return Allreduce(group[r], data[r], op) }))
	for r := range data {
		require.True(t, bytes.Equal(asBytes(want), asBytes(data[r])), "rank %d, %d of %T, op %d", r, n, want, op)
	}
}

func eachWorld(t *testing.T, test func(t *testing.T, group []*TCPCollective)) {
	eachMode(t, func(t *testing.T, options Options) {
		worlds := []int{1, 2, 3, 4, 7}
		if !testing.Short() {
			worlds = append(worlds, 5, 6, 8, 9)
		}
		for _, world := range worlds {
			t.Run(fmt.Sprint(world), func(t *testing.T) { test(t, newGroup(t, world, options)) })
		}
	})
}

func TestAllreduceFoldsInOrderOnBothSidesOfEveryThreshold(t *testing.T) {
	eachWorld(t, func(t *testing.T, group []*TCPCollective) {
		world := len(group)
		const kib = 1024 / 8
		thresholds := []int{1, world, 4 * kib, 32 * kib, 256 * kib, 512 * kib}
		if world <= 4 {
			thresholds = append(thresholds, world*256*kib, world*512*kib)
		}
		for _, threshold := range thresholds {
			for n := threshold - 1; n <= threshold+1; n++ {
				checkAllreduce[float64](t, group, uint64(n), n, Sum)
			}
		}
	})
}

func TestAllreduceFoldsInOrderForAnyTypeOperatorAndLength(t *testing.T) {
	checks := []func(require.TestingT, []*TCPCollective, uint64, int, Op){
		checkAllreduce[float32], checkAllreduce[float64], checkAllreduce[int32], checkAllreduce[int64],
	}
	eachWorld(t, func(t *testing.T, group []*TCPCollective) {
		rapid.Check(t, func(t *rapid.T) {
			check := checks[rapid.IntRange(0, len(checks)-1).Draw(t, "type")]
			op := rapid.SampledFrom([]Op{Sum, Max, Min}).Draw(t, "op")
			check(t, group, rapid.Uint64().Draw(t, "seed"), rapid.IntRange(0, 3000).Draw(t, "n"), op)
		})
	})
}

func TestAllgatherBytesDeliversBlocksOfAnyLengths(t *testing.T) {
	eachWorld(t, func(t *testing.T, group []*TCPCollective) {
		random := rand.New(rand.NewPCG(3, 0))
		for range 12 {
			world := len(group)
			blocks, got := make([][]byte, world), make([][][]byte, world)
			for r := range blocks {
				blocks[r] = asBytes(sample[int32](random, random.IntN(1<<random.IntN(18))))
				blocks[r] = blocks[r][:max(len(blocks[r])-random.IntN(4), 0)]
			}
			allSucceed(t, together(world, func(r int) error {
				return group[r].AllgatherBytes(blocks[r], func(_ int, block []byte) { got[r] = append(got[r], bytes.Clone(block)) })
			}))
			for r := range got {
				require.True(t, slices.EqualFunc(blocks, got[r], bytes.Equal))
			}
		}
	})
}

func TestAGatherPastTheLimitFailsOnEveryRank(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		options.MaxGatherBytes = 1000
		group := newGroup(t, 4, options)
		gather := func(sizes ...int) []error {
			return together(4, func(r int) error { return group[r].AllgatherBytes(make([]byte, sizes[r]), func(int, []byte) {}) })
		}
		allSucceed(t, gather(100, 0, 900, 0))
		for _, err := range gather(100, 0, 900, 1) {
			requireError(t, err, Failure, -1, "max_gather_bytes (1000)")
		}
	})
}

// allocationsInAllreduce counts from the heap profile, so that the heartbeats' allocations are left out.
func allocationsInAllreduce() (count int64) {
	runtime.GC()
	runtime.GC()
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, n+1000)
	n, _ = runtime.MemProfile(records, true)
	for _, record := range records[:n] {
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.HasPrefix(frame.Function, "silvic-net/engine.Allreduce[") {
				count += record.AllocObjects
			}
		}
	}
	return count
}

func TestASteadyStateAllreduceAllocatesNothing(t *testing.T) {
	defer func(usual int) { runtime.MemProfileRate = usual }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	eachMode(t, func(t *testing.T, options Options) {
		for _, n := range []int{1, 100_000} {
			const calls = 100
			group := newGroup(t, 3, options)
			allocationsIn := func(calls int, op Op) int64 {
				before := allocationsInAllreduce()
				for _, err := range together(3, func(r int) (err error) {
					data := make([]float64, n)
					for i := 0; i < calls && err == nil; i++ {
						err = Allreduce(group[r], data, op)
					}
					return err
				}) {
					require.Equal(t, op == Sum, err == nil, err)
				}
				return allocationsInAllreduce() - before
			}
			require.Positive(t, allocationsIn(1, 0)) // for the errors, which shows that the count works
			allocationsIn(1, Sum)
			// The runtime fills a cache of its own now and then, but one allocation a call would make 300.
			require.Less(t, allocationsIn(calls, Sum), int64(10))
		}
	})
}

func TestAWorldOfOneOpensNoConnections(t *testing.T) {
	require.Empty(t, newGroup(t, 1, Options{})[0].member.Descriptors())
}

func TestBadCallsAreRefusedAndLeaveTheGroupUsable(t *testing.T) {
	group := newGroup(t, 2, Options{})
	data := make([]byte, 32)
	for text, bad := range map[string]call.Arguments{
		"unknown collective": {},
		"cannot reduce":      {Kind: call.Allreduce, DType: reduce.Float64, Op: 99},
		"do not fit":         {Kind: call.Allreduce, DType: reduce.Float64, Op: reduce.Sum, In: data[:12], Out: data[:12]},
		"overlap":            {Kind: call.Allreduce, DType: reduce.Float64, Op: reduce.Sum, In: data[:16], Out: data[8:24]},
	} {
		for _, c := range group {
			requireError(t, c.do(&bad), Usage, -1, text)
		}
	}
	requireWorking(t, group)
}

func TestABlockInPartsArrivesWhole(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		random := rand.New(rand.NewPCG(4, 0))
		for _, world := range []int{2, 3} {
			group := newGroup(t, world, options)
			for trial := range 20 {
				var parts [][]byte
				for range random.IntN(6) {
					part := asBytes(sample[int32](random, 1+random.IntN(1<<random.IntN(19))))
					parts = append(parts, part[random.IntN(5):])
				}
				kind, results := []wire.Kind{call.AllgatherObject, call.BroadcastObject}[trial%2], make([]gathered, world)
				allSucceed(t, together(world, func(r int) error {
					return group[r].do(&call.Arguments{Kind: kind, Parts: parts, Allocate: results[r].allocate})
				}))
				require.True(t, bytes.Equal(slices.Concat(parts...), results[1].block(0)), "trial %d", trial)
				for r := range results {
					results[r].free()
				}
			}
		}
	})
}
