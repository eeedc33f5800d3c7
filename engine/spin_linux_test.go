package engine

import (
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/wait"
)

// coreTime runs small calls with every rank on one core, and returns how long the ranks had that core. On an idle
// machine that is the time that passed. On a busy one, it leaves out what other processes took.
func coreTime(t *testing.T, group []*TCPCollective) time.Duration {
	var allowed, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; one.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	var total atomic.Int64
	allSucceed(t, together(len(group), func(r int) error {
		runtime.LockOSThread() // for good, so that the pinned thread ends with the goroutine
		var before, after unix.Timespec
		err := errors.Join(unix.SchedSetaffinity(0, &one), unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before))
		for i := 0; i < 50 && err == nil; i++ {
			err = sumOf(group[r], 1)
		}
		err = errors.Join(err, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after))
		total.Add(after.Nano() - before.Nano())
		return err
	}))
	return time.Duration(total.Load())
}

// A spin that held on to the core would cost its whole length at each hop, while one that yields costs the same at any
// length. So the test lengthens the spin until the difference dwarfs the noise.
func TestSpinningDoesNotSlowRanksThatShareACore(t *testing.T) {
	const world = 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * world))
	usual := wait.SpinFor
	defer func() { wait.SpinFor = usual }()
	eachMode(t, func(t *testing.T, options Options) {
		with, without := time.Hour, time.Hour
		for range 7 {
			group := newGroup(t, world, options) // a new one has not yet learnt to skip its spins
			wait.SpinFor = 0
			without = min(without, coreTime(t, group))
			wait.SpinFor = 20 * usual
			with = min(with, coreTime(t, group))
		}
		t.Logf("the calls take %s with spinning and %s without", with, without)
		require.Less(t, with, 2*without)
	})
}
