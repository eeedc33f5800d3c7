package bridge

import (
	"time"

	"silvic-net/engine/binding"
)

// SwapWarningDelay is [binding.SwapWarningDelay], in nanoseconds. Only tests call it.
func SwapWarningDelay(nanoseconds int64) int64 {
	return int64(binding.SwapWarningDelay(time.Duration(nanoseconds)))
}
