package failure

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

func TestEachRankMakesTheSentenceFromItsOwnRoster(t *testing.T) {
	notice := Missed(Closed(1, 7, nil), Waiting(wire.Wait{Peer: 1, Tag: 3, Unmatched: wire.NoTag}))
	require.Equal(t, "rank 1 (b:2) closed its group after call 7; rank 0 awaits tag 3 from rank 1", Roster{"a:1", "b:2"}.Sentence(notice.Facts...))
	require.Equal(t, "deadlock: also late: ranks 0, 0, 0, 0, 0, 0, 0, 0 and 2 more", Roster{}.Sentence(Deadlock.With(), AlsoLate.With(make([]int, 10))))
	require.Equal(t, "rank 0 aborted the group: {name}", Roster{}.Sentence(Aborted(0, "{name}").Facts...))
}

func TestAnyValuesFromTheWireGiveAShortSentence(t *testing.T) {
	random, extremes := rand.New(rand.NewPCG(1, 2)), []int64{-1, 0, 1, 9, 255, math.MaxInt64, math.MinInt64}
	for p := range templates {
		for range 200 {
			f := wire.Fact{Kind: uint32(p)}
			for range random.IntN(20) {
				f.Values = append(f.Values, extremes[random.IntN(len(extremes))])
			}
			require.Less(t, len(Roster{"a:1"}.Sentence(f)), 1000)
		}
	}
}
