package engine

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
)

// countYields lengthens the spin, and counts the times that a spinning rank offers its core. Each offer seems to take
// no time, so that other processes on a busy machine do not make the ranks give up spinning.
func countYields(t *testing.T) *atomic.Int64 {
	var yields atomic.Int64
	spinFor, offerCore := wait.SpinFor, wait.OfferCore
	t.Cleanup(func() { wait.SpinFor, wait.OfferCore = spinFor, offerCore })
	wait.SpinFor = 20 * spinFor
	wait.OfferCore = func(clock watch.Stopwatch) time.Duration {
		yields.Add(1)
		before := clock.Elapsed()
		offerCore(clock)
		return before
	}
	return &yields
}

func firstCore(t *testing.T) *unix.CPUSet {
	var allowed, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	return &one
}

// On one core, a rank's wait ends only once its peer has run. A spin that never offered the core would count no yields,
// and one whose offers did not hand it over would count hundreds in each wait.
func TestSpinningRanksThatShareACoreHandItToEachOther(t *testing.T) {
	const world, calls = 8, 50
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * world))
	eachMode(t, func(t *testing.T, options Options) {
		yields, core := countYields(t), firstCore(t)
		group := newGroup(t, world, options)
		yields.Store(0)
		allSucceed(t, together(world, func(r int) error {
			runtime.LockOSThread() // for good, so that the pinned thread ends with the goroutine
			err := unix.SchedSetaffinity(0, core)
			for i := 0; i < calls && err == nil; i++ {
				err = sumOf(group[r], 1)
			}
			return err
		}))
		t.Logf("%d yields", yields.Load())
		require.GreaterOrEqual(t, yields.Load(), int64(world))
		require.Less(t, yields.Load(), int64(100*world*calls))
	})
}
