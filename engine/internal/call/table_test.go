package call

import (
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

func TestACallIsShownAsItsCallerWroteIt(t *testing.T) {
	for text, kind := range map[string]wire.Kind{
		"allreduce(sum, float64[2, 3])":    Allreduce,
		"broadcast(float64[2, 3], root 4)": Broadcast,
		"barrier()":                        Barrier,
		"broadcast_object(root 4)":         BroadcastObject,
		"unknown collective 200":           200,
	} {
		c := wire.Call{Kind: kind, Op: reduce.Sum, DType: reduce.Float64, Root: 4, Count: 6, Digest: wire.ShapeDigest([]int{2, 3})}
		require.Equal(t, text, Format(c))
	}
}
