package schedule

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyRunningFoldsInARingTravelWide(t *testing.T) {
	const world = 20
	seen := map[reduction]bool{}
	for _, l := range append(layouts(world), spreadOut(200)) {
		for _, size := range []int{2, 64, 8 << 10, huge} {
			call := &testCall{kindAllreduce, Call{Count: 2 * l.World, Size: size, Widens: true}}
			plan := (&Builder{Topology: &l.Topology, Call: &call.Call}).planAllreduce()
			seen[plan.reduction] = true
			plans := planAll(l, call)
			runAndCheck(t, l, call, plans, rand.New(rand.NewPCG(11, 0)), true)

			wide, want := 0, 0
			if plan.reduction == roundTheRing {
				want = (l.World - 2) * call.Count * size
			}
			for _, rounds := range plans {
				for _, r := range rounds {
					for _, s := range r.Steps {
						if s.Action == Fold && s.Peer != Local && s.From.Length > s.With.Length {
							wide += s.With.Length
						}
					}
				}
			}
			require.Equal(t, want, wide)
		}
	}
	require.Equal(t, map[reduction]bool{gathered: true, direct: true, relayed: true, roundTheRing: true}, seen)
}
