package reduce

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func eachWideKernel(t *testing.T, test func(t *testing.T, d DType, op Op)) {
	for _, d := range []DType{Float16, BFloat16} {
		for _, op := range []Op{Sum, Prod, Mean} {
			t.Run(fmt.Sprint(d, "/", op), func(t *testing.T) { test(t, d, op) })
		}
	}
}

// withoutVectors is the kernel as other CPUs run it.
func withoutVectors(k WideKernel) WideKernel {
	k.format = &half{widen: k.format.widen, narrow: k.format.narrow}
	return k
}

func TestWideKernelsMatchTheScalarOnesEitherWayRoundAndInPlace(t *testing.T) {
	eachWideKernel(t, func(t *testing.T, d DType, op Op) {
		rapid.Check(t, func(t *rapid.T) {
			k, _ := LookupWide(d, op, rapid.IntRange(3, 1024).Draw(t, "ranks"))
			n, widths := rapid.IntRange(0, 3*wideVectorCount).Draw(t, "n"), rapid.SampledFrom([]DType{d, Float32})
			operand, result := widths.Draw(t, "operand"), widths.Draw(t, "result")
			a := pack(operand, rapid.IntRange(0, 8).Draw(t, "offset"), rapid.SliceOfN(awkward(operand), n, n).Draw(t, "a")...)
			b := pack(d, 0, rapid.SliceOfN(awkward(d), n, n).Draw(t, "b")...)
			want, got := make([]byte, n*result.Size()), make([]byte, n*result.Size()+1)
			withoutVectors(k).Apply(want, a, b)
			k.Apply(got[:len(want)], b, a)
			require.Equal(t, append(want, 0), got)
			for _, dst := range [][]byte{a, b} {
				if len(dst) == len(want) {
					k.Apply(dst, a, b)
					require.True(t, slices.Equal(want, dst))
					break
				}
			}
		})
	})
}

// definition is a 16-bit format by its definition alone: the value of each pattern from zero up to that of infinity,
// which for rounding counts as the next power of two.
type definition []float64

func define(d DType) (values definition) {
	fractionBits := map[DType]int{Float16: 10, BFloat16: 7}[d]
	bias, one := 1<<(14-fractionBits)-1, 1<<fractionBits
	for bits := 0; bits <= 1<<15-one; bits++ {
		exponent, fraction := bits/one, bits%one
		values = append(values, math.Ldexp(float64(fraction+min(exponent, 1)*one), max(exponent, 1)-bias-fractionBits))
	}
	return values
}

func (f definition) value(bits uint16) float32 {
	magnitude := math.NaN()
	if index := int(bits &^ (1 << 15)); index < len(f)-1 {
		magnitude = f[index]
	} else if index == len(f)-1 {
		magnitude = math.Inf(1)
	}
	return float32(math.Copysign(magnitude, float64(int16(bits))))
}

func (f definition) nearest(v float32) uint16 {
	infinity, magnitude := len(f)-1, math.Abs(float64(v))
	if math.IsNaN(magnitude) {
		return uint16(infinity + (1<<15-infinity)/2)
	}
	index := min(sort.SearchFloat64s(f, magnitude), infinity)
	if index > 0 {
		if middle := (f[index-1] + f[index]) / 2; magnitude < middle || magnitude == middle && index%2 == 1 {
			index--
		}
	}
	return uint16(index) | uint16(math.Float32bits(v)>>31<<15)
}

func TestAWideFoldOfEveryPatternIsAFloat32FoldRoundedOnce(t *testing.T) {
	const count = 1 << 16
	eachWideKernel(t, func(t *testing.T, d DType, op Op) {
		format, random := define(d), rand.New(rand.NewPCG(1, 2))
		for _, ranks := range []int{2, 3, 7} {
			inputs, want := make([][]byte, ranks), make([]byte, 0, 2*count)
			for i := range count {
				var fold float32
				for rank := range ranks {
					// Patterns near each other, of either sign, make ties and cancel.
					bits := uint16(i+min(rank, 1)*random.IntN(1<<random.IntN(16))) ^ uint16(random.IntN(rank+1)<<15)
					inputs[rank] = binary.LittleEndian.AppendUint16(inputs[rank], bits)
					switch {
					case rank == 0:
						fold = format.value(bits)
					case op == Prod:
						fold *= format.value(bits)
					default:
						fold += format.value(bits)
					}
				}
				if op == Mean {
					fold /= float32(ranks)
				}
				want = binary.LittleEndian.AppendUint16(want, format.nearest(fold))
			}
			k, needed := LookupWide(d, op, ranks)
			ordinary, _ := Lookup(d, op)
			kernels := []func(dst, a, b []byte){k.Apply, withoutVectors(k).Apply}
			if !needed {
				kernels = append(kernels, ordinary.Apply)
			}
			for i, apply := range kernels {
				fold, running, got := inputs[0], make([]byte, 4*count), make([]byte, 2*count)
				for _, input := range inputs[1 : ranks-1] {
					apply(running, fold, input)
					fold = running
				}
				apply(got, fold, inputs[ranks-1])
				require.True(t, slices.Equal(want, got), "kernel %d on %d ranks", i, ranks)
			}
		}
	})
}
