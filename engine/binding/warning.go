package binding

import (
	"time"

	"silvic-net/engine/internal/watch"
)

// SwapWarningDelay sets how long a wait lasts before it is logged, and returns the previous delay. It is for a
// binding's tests, which must call it before the process has a group.
func SwapWarningDelay(delay time.Duration) (previous time.Duration) {
	previous, watch.WarnAfter = watch.WarnAfter, delay
	return previous
}
