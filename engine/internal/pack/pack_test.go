package pack

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

type kind struct {
	name  string
	ratio float64 // packed over original length, or 0 if Pack declines
	word  func(r *rand.Rand) uint64
	zeros float64 // the share of runs that are zero
	run   int     // in words
}

const bitmapShare = 1.0 / 64

var kinds = []kind{
	{"random bits", 0, (*rand.Rand).Uint64, 0, 1},
	{"dense float64", 0, normal, 0, 1},
	{"zeros", 1.0 / 4096, normal, 1, 1},
	{"small float64", 0.25, smallFloat64, 0, 1},
	{"sparse small float64", 0.05 + bitmapShare, smallFloat64, 0.8, 1},
	{"small int64", 0.25, func(r *rand.Rand) uint64 { return uint64(small(r)) }, 0, 1},
	{"float32 in float64", 0.5, func(r *rand.Rand) uint64 { return f64(float64(r.Float32())) }, 0, 1},
	{"int32 in int64", 0.5, func(r *rand.Rand) uint64 { return uint64(int32(r.Uint32())) }, 0, 1},
	{"small float32", 0.5, func(r *rand.Rand) uint64 { return f32s(float32(small(r)), float32(small(r))) }, 0, 1},
	{"small int32", 0.5, func(r *rand.Rand) uint64 { return i32s(small(r), small(r)) }, 0, 1},
	{"sparse float64", 0.2 + bitmapShare, normal, 0.8, 1},
	{"histogram 10 scattered", 0, normal, 0.1, 2},
	{"histogram 30 scattered", 0.7 + bitmapShare, normal, 0.3, 2},
	{"histogram 80 scattered", 0.2 + bitmapShare, normal, 0.8, 2},
	{"histogram 50 in runs", 0.5 + bitmapShare, normal, 0.5, 20},
}

func small(r *rand.Rand) int32         { return r.Int32N(32001) - 16000 }
func smallFloat64(r *rand.Rand) uint64 { return f64(float64(small(r))) }
func normal(r *rand.Rand) uint64       { return f64(r.NormFloat64()) }
func f64(x float64) uint64             { return math.Float64bits(x) }
func i32s(a, b int32) uint64           { return uint64(uint32(a)) | uint64(b)<<32 }
func f32s(a, b float32) uint64         { return i32s(int32(math.Float32bits(a)), int32(math.Float32bits(b))) }

func (k kind) generate(seed uint64, length int) (out []byte) {
	r := rand.New(rand.NewPCG(seed, 0))
	for len(out) < length {
		zero := r.Float64() < k.zeros
		for range k.run {
			var word uint64
			if !zero {
				word = k.word(r)
			}
			out = binary.LittleEndian.AppendUint64(out, word)
		}
	}
	return out[:length]
}

func fromWords(words ...uint64) (out []byte) {
	for _, word := range words {
		out = binary.LittleEndian.AppendUint64(out, word)
	}
	return out
}

func edgeWords() []uint64 {
	words := []uint64{0x7FF8000000000000, 0xFFF8000000000000, 0x7FF0000020000000, 0x7FF0000000000001, 0x7F800001, 0x7FC00000}
	for _, x := range []float64{
		0, 0.5, 1, 32767, 32768, 32769, 65536, 1<<31 - 1, 1 << 31, 1<<31 + 1, 1 << 32, 1 << 62, math.Inf(1),
		math.MaxFloat32, math.MaxFloat64, math.SmallestNonzeroFloat32, math.SmallestNonzeroFloat64,
	} {
		for _, x := range []float64{x, -x} {
			words = append(words, f64(x), f32s(float32(x), 1), f32s(1, float32(x)))
			if math.Abs(x) < 1<<63 {
				words = append(words, uint64(int64(x)), i32s(int32(int64(x)), -1), i32s(1, int32(int64(x))))
			}
		}
	}
	return words
}

// drawPayload joins stretches of any kinds, and plants a few words that are at the edge of some encoding.
func drawPayload(t *rapid.T) (src []byte) {
	for range rapid.IntRange(1, 3).Draw(t, "stretches") {
		k := kinds[rapid.IntRange(0, len(kinds)-1).Draw(t, "kind")]
		words := rapid.IntRange(0, 80).Draw(t, "words") + 480*rapid.IntRange(0, 2).Draw(t, "more")
		src = append(src, k.generate(rapid.Uint64().Draw(t, "seed"), words*wordSize)...)
	}
	for range min(len(src), rapid.IntRange(0, 2).Draw(t, "edges")) {
		at := rapid.IntRange(0, len(src)/wordSize-1).Draw(t, "at") * wordSize
		copy(src[at:], fromWords(rapid.SampledFrom(edgeWords()).Draw(t, "edge")))
	}
	return append(src, rapid.SliceOfN(rapid.Byte(), 0, 7).Draw(t, "tail")...)
}

// guarded returns n bytes that end at a page which faults, so that a stray read shows too. Their alignment varies
// with n. release checks the guard bytes before them.
func guarded(t require.TestingT, n int) (buffer []byte, release func()) {
	page := os.Getpagesize()
	end := (n/page + 2) * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	require.NoError(t, unix.Mprotect(memory[end:], unix.PROT_NONE))
	copy(memory, bytes.Repeat([]byte{0xA5}, end))
	return memory[end-n : end], func() {
		require.Equal(t, end-n, bytes.Count(memory[:end-n], []byte{0xA5}), "guard bytes")
		require.NoError(t, unix.Munmap(memory))
	}
}

func unpackGuarded(t require.TestingT, length int, packed []byte) ([]byte, error) {
	in, releaseIn := guarded(t, len(packed))
	defer releaseIn()
	out, releaseOut := guarded(t, length)
	defer releaseOut()
	copy(in, packed)
	err := Unpack(out, in)
	return bytes.Clone(out), err
}

// roundTrip returns the packed form of src, even if Pack would decline it.
func roundTrip(t require.TestingT, src []byte) []byte {
	in, releaseIn := guarded(t, len(src))
	defer releaseIn()
	copy(in, src)
	packed := make([]byte, len(src)+len(src)/blockSize+1)
	n, ok := packBlocks(packed, in)
	require.True(t, ok)
	packed = packed[:n]

	dst, releaseDst := guarded(t, Bound(len(src)))
	defer releaseDst()
	n, ok = Pack(dst, in)
	require.Equal(t, len(src) >= MinLength && !looksDense(src) && len(packed) <= len(dst), ok)
	require.True(t, !ok || bytes.Equal(packed, dst[:n]))

	got, err := unpackGuarded(t, len(src), packed)
	require.NoError(t, err)
	require.True(t, bytes.Equal(src, got), "the round trip changes the payload")
	return packed
}

func TestArbitraryBitsComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { roundTrip(t, rapid.SliceOfN(rapid.Byte(), 0, 5000).Draw(t, "src")) })
}

func TestMixedKindsComeBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { roundTrip(t, drawPayload(t)) })
}

func TestEachKindComesBackWithAnEdgeValueInIt(t *testing.T) {
	for _, k := range kinds {
		for i, edge := range edgeWords() {
			src := k.generate(1, 43*wordSize+i%8)
			copy(src[i%43*wordSize:], fromWords(edge))
			roundTrip(t, src)
		}
	}
}

func TestEachKindReachesItsSizeWithoutAllocating(t *testing.T) {
	for _, k := range kinds {
		src := k.generate(1, 1<<20)
		roundTrip(t, src)
		dst := make([]byte, Bound(len(src)))
		n, ok := Pack(dst, src)
		require.Equal(t, k.ratio > 0, ok, k.name)
		if ok {
			require.InEpsilon(t, k.ratio, float64(n)/float64(len(src)), 0.03, k.name)
		}
		require.Zero(t, testing.AllocsPerRun(2, func() {
			Pack(dst, src)
			_ = Unpack(src, dst[:n])
		}), k.name)
	}
}

func TestShortPayloadsAreNotPacked(t *testing.T) {
	_, ok := Pack(make([]byte, MinLength), make([]byte, MinLength-1))
	require.False(t, ok)
	_, ok = Pack(make([]byte, MinLength), make([]byte, MinLength))
	require.True(t, ok)
}

func TestTheSampleTellsDenseFromPackable(t *testing.T) {
	for seed := range uint64(50) {
		for _, k := range kinds {
			if k.ratio > 0 || k.zeros == 0 {
				require.Equal(t, k.ratio == 0, looksDense(k.generate(seed, 16<<10)), k.name)
			}
		}
	}
	require.True(t, looksDense(bytes.Repeat(fromWords(f64(math.Pi), f64(3)), 512)), "sums beside counts")
}

var layouts = []struct {
	name        string
	src, packed []byte
}{
	{"tail alone", []byte{1, 2, 3}, []byte{1, 2, 3}},
	{"zeros", fromWords(0, 0), []byte{0}},
	{"float64 as int16", fromWords(f64(258), f64(-32768)), []byte{1, 2, 1, 0, 0x80}},
	{"int64 as int16", fromWords(258, math.MaxUint64), []byte{2, 2, 1, 0xFF, 0xFF}},
	{"float64 as float32", fromWords(f64(0.5), 1<<63), []byte{3, 0, 0, 0, 0x3F, 0, 0, 0, 0x80}},
	{"int64 as int32", fromWords(32768), []byte{4, 0, 0x80, 0, 0}},
	{"float32s as int16s", fromWords(f32s(1, -2)), []byte{5, 1, 0, 0xFE, 0xFF}},
	{"int32s as int16s", fromWords(i32s(-2, 1)), []byte{6, 0xFE, 0xFF, 1, 0}},
	{"NaN stays whole", fromWords(0x7FF8 << 48), []byte{7, 0, 0, 0, 0, 0, 0, 0xF8, 0x7F}},
	{"bitmap", fromWords(0, 5, 0, 0, 0, 0, 0, 6, 7), []byte{0x82, 0x82, 1, 5, 0, 6, 0, 7, 0}},
	{"bitmap does not pay", fromWords(1, 1, 1, 1, 0, 1, 1, 1, 1), []byte{2, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0, 1, 0, 1, 0}},
	{"two blocks and a tail", slices.Concat(make([]byte, 4096), fromWords(9), []byte{0xAB}), []byte{0, 2, 9, 0, 0xAB}},
}

func TestTheLayoutIsAsDocumented(t *testing.T) {
	for _, l := range layouts {
		require.Equal(t, l.packed, roundTrip(t, l.src), l.name)
	}
}

func TestMalformedInputIsAnError(t *testing.T) {
	refuses := func(want error, length int, packed ...byte) {
		_, err := unpackGuarded(t, length, packed)
		require.ErrorIs(t, err, want, "%x", packed)
	}
	for _, l := range layouts {
		for n := range l.packed {
			refuses(errTruncated, len(l.src), l.packed[:n]...)
		}
		refuses(errTrailing, len(l.src), slices.Concat(l.packed, []byte{0})...)
	}
	for mode := 8; mode < 256; mode++ {
		if mode < 0x81 || mode > 0x87 {
			refuses(errMode, 8, byte(mode), 0)
		}
	}
	refuses(errBitmap, 8, 0x82, 2, 1, 0)
	refuses(errNaN, 8, 3, 0, 0, 0xC0, 0x7F)
	refuses(errNaN, 64, slices.Concat([]byte{3, 1, 0, 0x80, 0xFF}, make([]byte, 28))...)
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(fromWords(edgeWords()...))
	for _, k := range kinds {
		f.Add(k.generate(1, 301))
		f.Add(k.generate(2, blockSize+77))
	}
	f.Fuzz(func(t *testing.T, src []byte) { roundTrip(t, src) })
}

func FuzzUnpack(f *testing.F) {
	for _, l := range layouts {
		f.Add(l.packed, uint16(len(l.src)))
	}
	for _, k := range kinds {
		f.Add(roundTrip(f, k.generate(1, 301)), uint16(301))
		f.Add(roundTrip(f, k.generate(2, blockSize+77)), uint16(blockSize+77))
	}
	f.Fuzz(func(t *testing.T, packed []byte, length uint16) {
		got, err := unpackGuarded(t, int(length), packed)
		if err != nil {
			return
		}
		// The two buffers start out different, so a byte that Unpack does not write shows.
		again := make([]byte, length)
		require.NoError(t, Unpack(again, packed))
		require.Equal(t, got, again)
		require.LessOrEqual(t, len(roundTrip(t, got)), len(packed))
	})
}

func BenchmarkKinds(b *testing.B) {
	for _, k := range kinds {
		src := k.generate(1, 256<<10)
		dst := make([]byte, Bound(len(src)))
		n, ok := Pack(dst, src)
		b.Run("pack/"+k.name, func(b *testing.B) {
			b.SetBytes(int64(len(src)))
			for b.Loop() {
				Pack(dst, src)
			}
		})
		if ok {
			b.Run("unpack/"+k.name, func(b *testing.B) {
				b.SetBytes(int64(len(src)))
				for b.Loop() {
					_ = Unpack(src, dst[:n])
				}
			})
		}
	}
}
