package judge

import (
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/wire"
)

var roster = Roster{"a:1", "b:1", "c:1", "d:1"}

func TestTheOddOneOutStandsAloneAgainstSeveral(t *testing.T) {
	for _, c := range []struct {
		counts  []uint64
		culprit int
	}{
		{[]uint64{5, 5, 6, 5}, 2},
		{[]uint64{6, 5, 5}, 0},
		{[]uint64{5, 6}, wire.Nobody},
		{[]uint64{5, 5, 6, 6}, wire.Nobody},
		{[]uint64{5, 5, 6, 7}, wire.Nobody},
	} {
		calls := map[int]wire.Call{}
		for rank, count := range c.counts {
			calls[rank] = wire.Call{Kind: call.Allreduce, Count: count}
		}
		notice := blameMismatch(calls)
		require.Equal(t, c.culprit, notice.Culprit, c.counts)
		require.Contains(t, roster.Sentence(notice.Facts...), "[5]")
		require.Contains(t, roster.Sentence(notice.Facts...), "[6]")
	}
}
