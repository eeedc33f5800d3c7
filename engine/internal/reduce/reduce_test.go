package reduce

import (
	"bytes"
	"encoding/binary"
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// awkward draws the bits of an element: often a zero, an infinity, a NaN, a denormal or an extreme of either sign.
func awkward(d DType) *rapid.Generator[uint64] {
	top := uint64(1) << (8*d.Size() - 1)
	special := []uint64{0, 1, top - 1}
	for shift := 1; shift < min(13, 8*d.Size()); shift++ {
		ones := (top - 1) &^ (top>>shift - 1) // an infinity, where shift is the exponent's width
		special = append(special, ones, ones-1, ones+1, top>>shift)
	}
	return rapid.Custom(func(t *rapid.T) uint64 {
		bits := rapid.OneOf(rapid.SampledFrom(special), rapid.Uint64()).Draw(t, "bits")
		return bits ^ top*rapid.Uint64Range(0, 1).Draw(t, "sign")
	})
}

func pack(d DType, offset int, values ...uint64) []byte {
	b := make([]byte, offset)
	for _, v := range values {
		b = append(b, binary.LittleEndian.AppendUint64(nil, v)[:d.Size()]...)
	}
	return b[offset:]
}

func eachKernel(t *testing.T, test func(t *testing.T, d DType, k Kernel)) {
	for d := range dtypeCount {
		for op := range opCount {
			if k, ok := Lookup(d, op); ok && d != Complex64 && d != Complex128 { // which have the kernels of their parts
				t.Run(d.String()+"/"+op.String(), func(t *testing.T) { test(t, d, k) })
			}
		}
	}
}

func TestKernelsMatchTheScalarOnesEitherWayRoundAndInPlace(t *testing.T) {
	eachKernel(t, func(t *testing.T, d DType, k Kernel) {
		rapid.Check(t, func(t *rapid.T) {
			n := rapid.IntRange(1, 3*vectorBytes/d.Size()).Draw(t, "n")
			offset := rapid.IntRange(0, 8).Draw(t, "offset")
			a := pack(d, offset, rapid.SliceOfN(awkward(d), n, n).Draw(t, "a")...)
			b := pack(d, 0, rapid.SliceOfN(awkward(d), n, n).Draw(t, "b")...)
			want, got := make([]byte, len(a)), make([]byte, len(a)+1)
			k.scalar(want, a, b)
			k.Apply(got[:len(a)], b, a)
			require.Equal(t, append(want, 0), got)
			k.Apply(a, a, b)
			require.True(t, bytes.Equal(want, a))
		})
	})
}

func TestKernelsGiveTheStatedResults(t *testing.T) {
	const (
		nan32, oddNaN32, inf32, sign32 = 0x7FC00000, 0xFF800123, 0x7F800000, 1 << 31
		nan64, oddNaN64, inf64, sign64 = 0x7FF8 << 48, 0xFFF0<<48 | 5, 0x7FF0 << 48, 1 << 63
	)
	f64 := math.Float64bits
	for _, c := range []struct {
		d          DType
		op         Op
		a, b, want uint64
	}{
		{Float64, Sum, f64(1.5), f64(2.25), f64(3.75)},
		{Float64, Sum, inf64, inf64 | sign64, nan64},
		{Float64, Sum, oddNaN64, f64(1), nan64},
		{Float64, Sum, sign64, sign64, sign64},
		{Float64, Sum, 1, 2, 3},
		{Float64, Max, oddNaN64, inf64, nan64},
		{Float64, Max, sign64, 0, 0},
		{Float64, Max, f64(-3), f64(-2), f64(-2)},
		{Float64, Min, inf64 | sign64, oddNaN64, nan64},
		{Float64, Min, 0, sign64, sign64},
		{Float32, Sum, inf32, inf32 | sign32, nan32},
		{Float32, Max, 0, oddNaN32, nan32},
		{Float32, Max, 0, sign32, 0},
		{Float32, Min, 0, sign32, sign32},
		{Int32, Sum, sign32 - 1, 1, sign32},
		{Int32, Max, sign32, 1, 1},
		{Int64, Sum, sign64 - 1, 2, sign64 + 1},
		{Int64, Min, sign64, 1, sign64},
	} {
		k, ok := Lookup(c.d, c.op)
		require.True(t, ok)
		// Enough elements for the vector kernel, and one more for the scalar one.
		repeat := func(v uint64) []byte { return bytes.Repeat(pack(c.d, 0, v), vectorBytes/c.d.Size()+1) }
		got := repeat(0)
		k.Apply(got, repeat(c.a), repeat(c.b))
		require.Equal(t, repeat(c.want), got, "%s %s of %#x and %#x", c.d, c.op, c.a, c.b)
	}
}

func TestDefaultModeKeepsDenormalsAndIsUndone(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	flush := map[string]uint64{"amd64": defaultMode | 0x8040, "arm64": 1 << 24}[runtime.GOARCH]
	k, _ := Lookup(Float64, Sum)
	tiny, flushed, kept := pack(Float64, 0, 1), make([]byte, 8), make([]byte, 8)

	writeMode(flush)
	mode := EnterDefaultMode()
	k.Apply(kept, tiny, tiny)
	mode.Restore()
	k.Apply(flushed, tiny, tiny)
	writeMode(defaultMode)

	require.Equal(t, pack(Float64, 0, 2), kept)
	require.Equal(t, pack(Float64, 0, 0), flushed)
}
