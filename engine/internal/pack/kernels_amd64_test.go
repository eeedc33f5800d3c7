package pack

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func withoutAVX2(f func()) {
	defer func(saved bool) { useAVX2 = saved }(useAVX2)
	useAVX2 = false
	f()
}

func TestVectorAndScalarKernelsPackToTheSameBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		src := drawPayload(t)
		vector := roundTrip(t, src)
		withoutAVX2(func() { require.Equal(t, vector, roundTrip(t, src)) })
	})
}

func TestVectorAndScalarKernelsAgreeOnEdgeValues(t *testing.T) {
	for enc := float64AsInt16; enc < whole; enc++ {
		for _, edge := range edgeWords() {
			for lane := range 4 {
				var words [4]uint64
				words[lane] = edge
				src := fromWords(words[:]...)
				for name, kernels := range map[string][2]func(encoding, []byte, []byte) bool{
					"narrow": {narrowScalar, narrow},
					"widen":  {widenScalar, widen},
				} {
					want, got := make([]byte, len(src)), make([]byte, len(src))
					ok := kernels[0](enc, want, src)
					require.Equal(t, ok, kernels[1](enc, got, src), "%s %d of %#x", name, enc, edge)
					if ok {
						require.Equal(t, want, got, "%s %d of %#x", name, enc, edge)
					}
				}
			}
		}
	}
}

func BenchmarkScalar(b *testing.B) { withoutAVX2(func() { BenchmarkKinds(b) }) }
