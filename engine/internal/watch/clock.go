package watch

import (
	"sync"
	"time"
)

var loaded = time.Now()

// Monotonic is the time since the program loaded. It costs half of what time.Now does.
func Monotonic() time.Duration { return time.Since(loaded) }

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
