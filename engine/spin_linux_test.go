package engine

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A spin that held on to the core would cost its whole length at every hop, which is several times over.
func TestSpinningDoesNotSlowRanksThatShareACore(t *testing.T) {
	const world = 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * world))
	usual := spinFor
	defer func() { spinFor = usual }()
	var allowed, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	eachMode(t, func(t *testing.T, options Options) {
		group := newGroup(t, world, options)
		best := map[time.Duration]time.Duration{0: time.Hour, usual: time.Hour}
		for round := range 14 {
			spinFor = usual * time.Duration(round%2)
			start := time.Now()
			allSucceed(t, together(world, func(r int) error {
				runtime.LockOSThread() // for good, so that the pinned thread ends with the goroutine
				err := unix.SchedSetaffinity(0, &one)
				for i := 0; i < 100 && err == nil; i++ {
					err = sumOf(group[r], 1)
				}
				return err
			}))
			best[spinFor] = min(best[spinFor], time.Since(start))
		}
		t.Logf("100 calls take %s with spinning and %s without", best[usual], best[0])
		require.Less(t, best[usual], best[0]*3/2)
	})
}
