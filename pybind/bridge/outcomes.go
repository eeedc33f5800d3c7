package bridge

import (
	"sync"
	"time"
)

type outcome struct {
	id     int64
	source int // of a message that was received
	err    error
}

// outcomes holds those of a group's async calls until a Python thread takes them, since Go's must never take the GIL.
type outcomes struct {
	mu      sync.Mutex
	list    []outcome
	arrived chan struct{} // holds a token once the list has grown
}

func (o *outcomes) add(next outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.list = append(o.list, next)
	select {
	case o.arrived <- struct{}{}:
	default:
	}
}

// take waits a moment for the oldest outcome.
func (o *outcomes) take() (first outcome, found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.list) == 0 {
		o.mu.Unlock()
		select {
		case <-o.arrived:
		case <-time.After(pauseEvery):
		}
		o.mu.Lock()
	}
	if found = len(o.list) > 0; found {
		first, o.list = o.list[0], o.list[1:]
	}
	return first, found
}
