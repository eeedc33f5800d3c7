package judge

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

func TestARollCallTakesAFewMessagesForEachRankThoughAllAsk(t *testing.T) {
	for _, world := range []int{64, 1024} {
		r := newRing(world, 10*time.Microsecond)
		r.runUntil(ms)
		before := r.sent
		for _, n := range r.ranks[1:] {
			enter(5)(n)
			stalled(time.Minute)(n)
		}
		r.runUntil(200 * ms)
		require.Equal(t, 0, r.ranks[world/2].verdict.Culprit)
		require.Less(t, r.sent-before, 20*world)
	}
}

// In each run, up to three ranks are killed, frozen, late or in another call. Now and then a message takes 200 ms, so a
// roll call can take many seconds.
func TestAmong1024RanksWithUpToThreeFaultsNoHealthyRankIsNamed(t *testing.T) {
	const world, timeout = 1024, 2 * time.Second
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, r := rand.New(rand.NewPCG(seed, 0)), newRing(world, ms)
			r.delay = func() time.Duration {
				if random.IntN(300) == 0 {
					return 200 * ms
				}
				return time.Duration(random.IntN(1000)) * time.Microsecond
			}
			within := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
			faults := map[int]string{}
			for i := range 1 + seed%3 {
				faults[random.IntN(world)] = []string{"freeze", "late", "kill", "diverge"}[(seed+i*uint64(random.IntN(4)))%4]
			}
			for rank, n := range r.ranks {
				previous := (rank + world - 1) % world
				switch faults[rank] {
				case "late":
					continue
				case "diverge":
					enter(6)(n)
				default:
					enter(5)(n)
				}
				await(previous, 0)(n)
				switch at := within(3 * time.Second); {
				case faults[rank] == "kill":
					r.schedule(at, func() { kill(n) })
					r.schedule(at+ms, func() { broken(rank)(r.ranks[(rank+1)%world]) })
				case faults[rank] == "freeze":
					r.schedule(at, func() { freeze(n) })
				case faults[previous] == "diverge":
					r.schedule(ms, func() { diverged(previous, 6)(n) })
					continue
				}
				r.schedule(timeout+within(100*ms), func() { stalled(timeout)(n) })
			}
			for rank, n := range r.ranks {
				for !n.down && n.verdict == nil && r.now < time.Minute {
					r.runUntil(r.now + 100*ms)
				}
				if !n.down || n.verdict != nil {
					require.NotNil(t, n.verdict, "rank %d hangs, with the faults %v", rank, faults)
					require.True(t, n.verdict.Culprit == wire.Nobody || faults[n.verdict.Culprit] != "", "%v: %s", faults, n.sentence())
				}
			}
		})
	}
}
