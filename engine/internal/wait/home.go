package wait

import (
	"runtime"
	"time"
)

// visitEvery is how often a rank looks whether it is on its home core.
const visitEvery = 2 * time.Millisecond

// Home spreads the ranks of a host that has too few cores evenly over them. The kernel is slow to do that for threads
// that keep yielding, and every call then waits for the fullest core. The zero value does nothing.
type Home struct {
	place, ranks int
	nextVisit    time.Duration
}

// NewHome returns the home of the rank that has some place among those of its host.
func NewHome(place, ranks int) Home {
	if ranks <= runtime.NumCPU() {
		return Home{}
	}
	return Home{place: place, ranks: ranks}
}

func (h *Home) crowded() bool { return h.ranks > 0 }

// visit must run on a locked thread.
func (h *Home) visit(now time.Duration) {
	if h.crowded() && now >= h.nextVisit {
		h.nextVisit = now + visitEvery
		moveToCore(h.place)
	}
}
