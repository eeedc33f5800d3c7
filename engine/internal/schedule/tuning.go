package schedule

import "math"

// The thresholds between schedules. None changes a result. docs/performance.md says how they were measured.

const (
	// maxLanes is how many slices are in flight at once between hosts, to cover the latency.
	maxLanes = 4
	// maxDirect is the largest world in which ranks that share memory all link to each other.
	maxDirect = 16
	// bruckUpTo is the largest buffer whose chunks are shared out in log2(World) stages. It must not pass two slices.
	bruckUpTo = 512 << 10
	// chainAbove is the size past which a broadcast or a reduce-scatter passes slices from neighbour to neighbour.
	chainAbove = 256 << 10
)

// sliceBytes is how much of each chunk a round moves: little enough to be folded and forwarded while in cache, and
// over TCP, enough to pay for its system calls.
func (t *Topology) sliceBytes() int {
	if t.Shared {
		return 256 << 10
	}
	return 512 << 10
}

// gatherBelow is the size under which an allreduce gathers whole buffers. That takes fewer stages than to reduce
// chunks and share them out, but with more than two ranks it moves more bytes.
func (t *Topology) gatherBelow() int {
	const always = 4096
	switch {
	case t.RingOnly:
		return always
	case t.World == 2 && t.Shared:
		return math.MaxInt
	case t.World == 2:
		return 256<<10 + 1
	case t.Shared:
		return always
	case t.OneHost:
		return max(min(32<<10, 512<<10/t.World), always)
	default:
		return max(64<<10/t.World, always)
	}
}
