package execute

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChunkCOfABundleHoldsChunkCOfEachArrayAndTakesNoNewMemory(t *testing.T) {
	arrays := [][]byte{[]byte("a0a1a2a3"), {}, []byte("b0"), []byte("c0c1c2c3c4c5"), []byte("d0d1")}
	var b bundle
	staged := make([]byte, 26)
	fill := func(arrays [][]byte) (same bool) {
		b.reset(2, 3)
		for _, data := range arrays {
			b.add(data)
		}
		same = b.cut()
		b.copy(copyIn, staged)
		return same
	}
	require.False(t, fill(arrays))
	require.Equal(t, "a0a1b0c0c1d0"+"a2c2c3d1"+"a3c4c5", string(staged))
	require.Equal(t, []int{0, 6, 10, 13}, b.starts)
	require.True(t, fill(arrays))
	require.Zero(t, testing.AllocsPerRun(10, func() { fill(arrays) }))

	require.False(t, fill(arrays[:3]))
	b.copy(copyOut, []byte("A0A1B0A2A3"))
	require.Equal(t, [][]byte{[]byte("A0A1A2A3"), {}, []byte("B0")}, arrays[:3])
}
