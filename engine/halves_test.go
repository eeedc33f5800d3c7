package engine

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
)

// halfFormat states a 16-bit float by its definition, with none of the engine's conversions.
type halfFormat struct {
	dtype        reduce.DType
	fractionBits int
}

var halfFormats = []halfFormat{{reduce.Float16, 10}, {reduce.BFloat16, 7}}

func (f halfFormat) bias() int     { return 1<<(14-f.fractionBits) - 1 }
func (f halfFormat) infinity() int { return 1<<15 - 1<<f.fractionBits }

func (f halfFormat) value(bits uint16) float32 {
	pattern, one, magnitude := int(bits&^(1<<15)), 1<<f.fractionBits, math.NaN()
	if exponent := pattern / one; pattern < f.infinity() {
		magnitude = math.Ldexp(float64(pattern%one+min(exponent, 1)*one), max(exponent, 1)-f.bias()-f.fractionBits)
	} else if pattern == f.infinity() {
		magnitude = math.Inf(1)
	}
	return float32(math.Copysign(magnitude, float64(int16(bits))))
}

func (f halfFormat) nearest(v float32) uint16 {
	magnitude := min(math.Abs(float64(v)), 2*math.MaxFloat32)
	if math.IsNaN(magnitude) {
		return uint16(f.infinity() + 1<<(f.fractionBits-1))
	}
	exponent := int(max(math.Logb(magnitude), float64(1-f.bias())))
	significand := int(math.RoundToEven(math.Ldexp(magnitude, f.fractionBits-exponent)))
	return uint16(min((exponent+f.bias()-1)<<f.fractionBits+significand, f.infinity())) | uint16(math.Float32bits(v)>>31<<15)
}

// inputs has values near 1 of either sign, and some that are huge and cancel, so that another order or an early rounding
// shows. A few are any pattern at all. Sparse inputs are mostly zeros, which are packed between hosts.
func (f halfFormat) inputs(random *rand.Rand, world, n int, sparse bool) [][]uint16 {
	inputs := make([][]uint16, world)
	for r := range inputs {
		inputs[r] = make([]uint16, n)
		for i := range n {
			switch bits := random.Uint32(); {
			case sparse && i/8%4 != 0:
			case bits>>16%64 == 0:
				inputs[r][i] = uint16(bits)
			case bits>>16%4 == 0:
				inputs[r][i] = uint16((f.bias()+15)<<f.fractionBits) | uint16(bits)&(1<<15)
			default:
				inputs[r][i] = uint16((f.bias()-4)<<f.fractionBits+int(bits)%(4<<f.fractionBits)) | uint16(bits)&(1<<15)
			}
		}
	}
	return inputs
}

// fold returns each chunk's result. The fold of chunk c starts at rank c + ahead.
func (f halfFormat) fold(inputs [][]uint16, op reduce.Op, ahead int) [][]uint16 {
	world, n, i := len(inputs), len(inputs[0]), 0
	chunks := make([][]uint16, world)
	for c := range chunks {
		for end := i + (n+world-1-c)/world; i < end; i++ {
			fold := f.value(inputs[(c+ahead)%world][i])
			for k := 1; k < world; k++ {
				switch x := f.value(inputs[(c+ahead+k)%world][i]); op {
				case reduce.Prod:
					fold *= x
				case reduce.Max:
					fold = max(fold, x)
				default:
					fold += x
				}
			}
			if op == reduce.Mean {
				fold /= float32(world)
			}
			chunks[c] = append(chunks[c], f.nearest(fold))
		}
	}
	return chunks
}

// checkHalves makes every call that folds, on n elements.
func checkHalves(t require.TestingT, group []*TCPCollective, f halfFormat, op reduce.Op, seed uint64, n int) {
	random, world := rand.New(rand.NewPCG(seed, 0)), len(group)
	inputs, root := f.inputs(random, world, n, seed%2 == 0), random.IntN(world)
	whole, blocks := slices.Concat(f.fold(inputs, op, 0)...), f.fold(inputs, op, 1)
	cuts := []int{0, n / 7, n / 2, n}
	var ofMembers []uint16
	for i := range len(cuts) - 1 {
		var member [][]uint16
		for _, input := range inputs {
			member = append(member, input[cuts[i]:cuts[i+1]])
		}
		ofMembers = append(ofMembers, slices.Concat(f.fold(member, op, 0)...)...)
	}
	allSucceed(t, together(world, func(r int) (failed error) {
		check := func(name string, a call.Arguments, got, want []uint16) {
			a.DType, a.Op, a.Root = f.dtype, op, root
			if err := group[r].do(&a); failed == nil && (err != nil || !slices.Equal(got, want)) {
				failed = fmt.Errorf("%s(%s) of %d %s is wrong on rank %d of %d: %v", name, op, n, f.dtype, r, world, err)
			}
		}
		in, inPlace, out := asBytes(inputs[r]), slices.Clone(inputs[r]), make([]uint16, n)
		check("allreduce in place", call.Arguments{Kind: call.Allreduce, In: asBytes(inPlace), Out: asBytes(inPlace)}, inPlace, whole)
		check("allreduce", call.Arguments{Kind: call.Allreduce, In: in, Out: asBytes(out)}, out, whole)
		onRoot := whole
		if clear(out); r != root {
			onRoot = make([]uint16, n)
		}
		check("reduce", call.Arguments{Kind: call.Reduce, In: in, Out: asBytes(out)}, out, onRoot)
		block := make([]uint16, len(blocks[r]))
		check("reduce_scatter", call.Arguments{Kind: call.ReduceScatter, In: in, Out: asBytes(block)}, block, blocks[r])
		many := call.Arguments{Kind: call.AllreduceMany}
		for i := range len(cuts) - 1 {
			many.Members = append(many.Members, call.Member{DType: f.dtype, Data: asBytes(inputs[r][cuts[i]:cuts[i+1]])})
		}
		check("allreduce of a list", many, inputs[r], ofMembers)
		return failed
	}))
}

func checkHalvesOfAnyLength(t *testing.T, group []*TCPCollective) {
	ops := []reduce.Op{reduce.Sum, reduce.Mean, reduce.Prod, reduce.Max}
	rapid.Check(t, func(t *rapid.T) {
		f, op := rapid.SampledFrom(halfFormats).Draw(t, "format"), rapid.SampledFrom(ops).Draw(t, "op")
		checkHalves(t, group, f, op, rapid.Uint64().Draw(t, "seed"), rapid.IntRange(0, 200).Draw(t, "n"))
	})
	for i, n := range []int{2047, 2049, 9001, 70_001} {
		checkHalves(t, group, halfFormats[i%2], ops[i%3], uint64(i/2), n)
	}
}

// severalRounds is a length that takes several slices on three ranks, and is more than a reduce can stage.
const severalRounds = 1_100_003

func TestHalvesFoldInFloat32AndAreRoundedOnceOnOneHost(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		for _, world := range []int{1, 2, 3, 5} {
			group := newGroup(t, world, options)
			if checkHalvesOfAnyLength(t, group); world == 3 {
				checkHalves(t, group, halfFormats[0], reduce.Mean, 1, severalRounds)
			}
		}
	})
}

func TestHalvesFoldInFloat32AndAreRoundedOnceBetweenHosts(t *testing.T) {
	for _, ringOnly := range []bool{false, true} {
		listeners, addresses := bindOnHosts(t, []int{0, 1, 1, 2, 0})
		checkHalvesOfAnyLength(t, joinAll(t, listeners, addresses, Options{TCPOnly: true, RingOnly: ringOnly}))
	}
	t.Run("many hosts", func(t *testing.T) {
		hosts := make([]int, 20)
		for r := range hosts {
			hosts[r] = r
		}
		listeners, addresses := bindOnHosts(t, hosts)
		group := joinAll(t, listeners, addresses, Options{TCPOnly: true})
		for i, n := range []int{7, 1001, 9001, 40_001} {
			checkHalves(t, group, halfFormats[i%2], reduce.Mean, uint64(i), n)
		}
	})
	t.Run("packed", func(t *testing.T) {
		for _, ringOnly := range []bool{false, true} {
			listeners, addresses := bindBehindForwarders(t, 3, nil)
			group := joinAll(t, listeners, addresses, Options{TCPOnly: true, RingOnly: ringOnly})
			checkHalves(t, group, halfFormats[1], reduce.Sum, 0, severalRounds)
			stats := group[0].Stats()
			require.Less(t, stats.WireBytesSent, stats.BytesSent/2)
		}
	})
}
