package link

import (
	"time"
	"unsafe"
)

// trialEvery is how many bursts pass between timings of each way to copy.
const trialEvery = 32

// copier writes into a queue. An ordinary copy is fastest when the two ends share a cache. When they do not, it must
// first fetch each line back from the reader, and to write past the cache is faster. A thread can move at any time,
// so the copier keeps timing both.
type copier struct {
	bursts           uint
	cached, streamed time.Duration // running averages, for a burst
}

func (c *copier) copy(dst, src []byte) {
	if !canStream || len(dst) != burst || uintptr(unsafe.Pointer(&dst[0]))%frameAlignment != 0 {
		copy(dst, src)
		return
	}
	switch c.bursts++; {
	case c.bursts%trialEvery == 0:
		start := time.Now()
		copy(dst, src)
		c.cached = blend(c.cached, time.Since(start))
	case c.bursts%trialEvery == trialEvery/2:
		start := time.Now()
		stream(&dst[0], &src[:burst][0], burst)
		c.streamed = blend(c.streamed, time.Since(start))
	case 5*c.streamed < 4*c.cached: // by a margin, since the reader then has to go to memory
		stream(&dst[0], &src[:burst][0], burst)
	default:
		copy(dst, src)
	}
}

// blend adds a sample to an average. It caps the sample, which the thread may have been preempted in.
func blend(average, sample time.Duration) time.Duration {
	if average == 0 {
		return sample
	}
	return (3*average + min(sample, 2*average)) / 4
}
