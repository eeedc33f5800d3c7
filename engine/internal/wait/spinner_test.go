package wait

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/watch"
)

// simulatedCore runs a spinner on a clock that the test controls. A retry takes a microsecond.
type simulatedCore struct {
	Spinner
	now        time.Duration
	yieldTakes time.Duration
	yields     int
}

func simulate(t *testing.T, yieldTakes time.Duration) *simulatedCore {
	c := &simulatedCore{now: time.Hour, yieldTakes: yieldTakes}
	usual := OfferCore
	t.Cleanup(func() { OfferCore = usual })
	OfferCore = func(watch.Stopwatch) time.Duration {
		c.yields++
		c.now += c.yieldTakes
		return c.now
	}
	return c
}

// await waits for data that takes some time to come, and returns how long it spun.
func (c *simulatedCore) await(takes time.Duration) (spun time.Duration) {
	began := c.now
	for c.Start(began); c.now < began+takes && c.Spin(c.now); {
		c.now += time.Microsecond
	}
	spun, c.now = c.now-began, max(c.now, began+takes)
	c.Finish(c.now)
	return spun
}

func TestAWaitSpinsFor50MicrosecondsOrAfterAShortOneForAMillisecond(t *testing.T) {
	c := simulate(t, 0)
	c.await(time.Second)
	c.yields = 0
	require.Equal(t, 50*time.Microsecond, c.await(time.Second))
	require.EqualValues(t, SpinFor/yieldEvery, c.yields)
	require.Equal(t, 50*time.Microsecond, c.await(300*time.Microsecond))
	require.Equal(t, time.Millisecond, c.await(time.Second))
}

func TestARankThatSharesItsCoreYieldsAtEveryRetryAndSleepsNowAndThen(t *testing.T) {
	c := simulate(t, 9*time.Microsecond)
	c.await(100 * time.Microsecond)
	require.Equal(t, 10, c.yields)
	naps := 0
	for until := c.now + 3*napEvery; c.now < until; {
		if c.await(100*time.Microsecond) == 0 {
			naps++
		}
	}
	require.Equal(t, 3, naps)
}

func TestSpinningPausesOnlyWhileABusyThreadKeepsTakingTheCore(t *testing.T) {
	c := simulate(t, hogTakes)
	c.await(time.Millisecond)
	c.yieldTakes = 0
	require.Equal(t, 40*time.Microsecond, c.await(40*time.Microsecond))

	c.yieldTakes, c.yields = hogTakes, 0
	for until := c.now + 10*time.Second; c.now < until; {
		c.await(100 * time.Microsecond)
	}
	require.Less(t, c.yields, 25)
	c.yieldTakes, c.now = 0, c.now+maxQuiet
	c.await(40 * time.Microsecond) // which may be a nap
	require.Equal(t, 40*time.Microsecond, c.await(40*time.Microsecond))
}

func TestSpinsAreSkippedWhileWaitsStayLong(t *testing.T) {
	c := simulate(t, 0)
	for range patience + 1 {
		require.Positive(t, c.await(time.Second))
	}
	for long := 1; long < 2*maxSkips; long++ {
		skipped := 0
		for c.await(time.Second) == 0 {
			skipped++
		}
		require.Equal(t, min(long, maxSkips), skipped)
	}
	require.Zero(t, c.await(time.Microsecond))
	require.Positive(t, c.await(time.Second))
}
