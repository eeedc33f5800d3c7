package judge

import (
	"testing"
	"time"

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
		notice := blameMismatch(1, calls, roster)
		require.Equal(t, c.culprit, notice.Culprit, c.counts)
		require.Contains(t, notice.Text, "[5]")
		require.Contains(t, notice.Text, "[6]")
	}
}

func TestAStallIsBlamedOnTheSilentThenTheLateThenTheLeastAdvanced(t *testing.T) {
	inside := func(awaits int, steps uint64) *wire.Status {
		return &wire.Status{Turn: 8, Inside: true, Awaits: awaits, Steps: steps}
	}
	late := func() *wire.Status { return &wire.Status{Turn: 7, Call: wire.Call{Number: 7}, Idle: 30 * time.Second} }
	for text, c := range map[string]struct {
		answers []*wire.Status
		cause   wire.Cause
		culprit int
		certain bool
	}{
		"rank 2 (c:1) does not answer": {[]*wire.Status{inside(3, 0), late(), nil, inside(2, 0)}, wire.PeerLost, 2, false},
		"also silent: rank 2":          {[]*wire.Status{inside(3, 0), nil, nil, inside(2, 0)}, wire.PeerLost, 1, false},
		"has not started call 8; it finished call 7 30.0 s ago": {
			[]*wire.Status{inside(3, 1), inside(0, 2), late(), inside(2, 0)}, wire.Timeout, 2, true,
		},
		"between rank 1 and rank 0": {[]*wire.Status{inside(3, 3), inside(0, 0), inside(1, 1), inside(2, 2)}, wire.Timeout, 0, false},
		"has not moved it on":       {[]*wire.Status{inside(3, 0), inside(0, 1), inside(1, 2), inside(-1, 3)}, wire.Timeout, 3, false},
	} {
		for rank, status := range c.answers {
			if status != nil {
				status.Rank = rank
			}
		}
		notice, certain := blameStall(8, c.answers, time.Minute, roster)
		require.Contains(t, notice.Text, text)
		require.Equal(t, []any{c.cause, c.culprit, c.certain}, []any{notice.Cause, notice.Culprit, certain}, text)
	}
}
