package wait

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// simulatedCore runs a spinner on a clock that the test controls. A retry takes a microsecond.
type simulatedCore struct {
	Spinner
	now        time.Duration
	yieldTakes time.Duration
	yields     int
}

func simulate(t *testing.T, crowded bool, yieldTakes time.Duration) *simulatedCore {
	c := &simulatedCore{Spinner: Spinner{Crowded: crowded}, now: time.Hour, yieldTakes: yieldTakes}
	usual := offerCore
	t.Cleanup(func() { offerCore = usual })
	offerCore = func() time.Duration {
		c.yields++
		c.now += c.yieldTakes
		return c.now
	}
	return c
}

const never = 1 << 20

// await waits for data that takes so many retries to come, and returns how many it made.
func (c *simulatedCore) await(needed int) (retries int) {
	c.Start(c.now)
	for ; retries < needed && c.Spin(c.now); retries++ {
		c.now += time.Microsecond
	}
	c.Finish(retries == needed)
	return retries
}

func TestARankWithItsOwnCoreSpinsFor50MicrosecondsAndOffersTheCore(t *testing.T) {
	c := simulate(t, false, 0)
	require.Equal(t, 50, c.await(never))
	require.EqualValues(t, SpinFor/yieldEvery, c.yields)
}

func TestARankThatSharesItsCoreYieldsAtEveryRetry(t *testing.T) {
	c := simulate(t, true, SpinFor)
	require.Equal(t, crowdedTurns, c.await(never))
	require.Equal(t, crowdedTurns, c.yields)
}

func TestARankThatKeepsLosingItsOwnCoreSleepsOnce(t *testing.T) {
	c := simulate(t, false, switchTakes)
	require.Equal(t, 10, c.await(10))
	require.Zero(t, c.await(1))
	require.Equal(t, 1, c.await(1))
}

func TestSpinningPausesAfterABusyThreadTookTheCore(t *testing.T) {
	for took, quiet := range map[time.Duration]time.Duration{hogTakes: 10 * hogTakes, time.Minute: maxQuiet} {
		c := simulate(t, true, took)
		require.Equal(t, 1, c.await(never))
		c.now += quiet - 2*time.Microsecond
		require.Zero(t, c.await(1))
		c.now += time.Microsecond
		require.Equal(t, 1, c.await(1))
	}
}

func TestSpinsThatKeepFailingAreSkippedUntilOneSucceeds(t *testing.T) {
	c := simulate(t, false, 0)
	for range patience + 1 {
		require.Positive(t, c.await(never))
	}
	for failure := 1; failure < 2*maxSkips; failure++ {
		skipped := 0
		for c.await(never) == 0 {
			skipped++
		}
		require.Equal(t, min(failure, maxSkips), skipped)
	}
	for range maxSkips {
		require.Zero(t, c.await(1))
	}
	require.Equal(t, 1, c.await(1))
	for range patience {
		require.Positive(t, c.await(never))
	}
}
