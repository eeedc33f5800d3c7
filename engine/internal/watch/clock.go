package watch

import (
	"sync"
	"time"
)

// Stopwatch measures the time since a group began to form. Its readings are never 0.
type Stopwatch struct{ origin time.Time }

func newStopwatch() Stopwatch { return Stopwatch{time.Now().Add(-time.Second)} }

// Elapsed costs half of what time.Now does.
func (s Stopwatch) Elapsed() time.Duration { return time.Since(s.origin) }

// clock measures the time for which this process has been running. A process that was stopped, or a machine that
// was suspended, must not blame its peers for the time that it missed.
type clock struct {
	mu       sync.Mutex
	running  time.Duration
	lastTick time.Time
	maxGap   time.Duration // the most that one gap between ticks counts for
}

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running + min(time.Since(c.lastTick), c.maxGap)
}

// tick must come again within the interval.
func (c *clock) tick(interval time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.running += min(now.Sub(c.lastTick), c.maxGap)
	c.lastTick, c.maxGap = now, interval+interval/2
}
