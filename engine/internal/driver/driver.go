package driver

import (
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
)

// Config is what a driver works with.
type Config struct {
	Watch *watch.Watch
	Home  wait.Home
	// End frees all that the group holds, and returns the error of every unfinished and later operation. It is called
	// once, when no lane is driven any more. failed is the lane whose work was doomed, or nil after a Stop.
	End func(failed *Lane) error
}

// Driver holds a group's two lanes. Any goroutine may call its methods.
type Driver struct {
	Config
	Collectives, Messages *Lane

	timeout atomic.Int64
	ends    atomic.Bool
	ended   chan struct{} // closed once the next is set
	ending  error
}

// New returns a driver whose lanes can be woken already. Once each has its work, it must be started and stopped.
func New(net network.Network) (*Driver, error) {
	first, err := net.NewPoller()
	if err != nil {
		return nil, err
	}
	second, err := net.NewPoller()
	if err != nil {
		first.Close()
		return nil, err
	}
	d := &Driver{ended: make(chan struct{})}
	d.Collectives, d.Messages = newLane(d, judge.Collective, first), newLane(d, judge.Message, second)
	return d, nil
}

func (d *Driver) lanes() [2]*Lane { return [...]*Lane{d.Collectives, d.Messages} }

// Start starts the lanes' goroutines.
func (d *Driver) Start(config Config) {
	d.Config = config
	for _, l := range d.lanes() {
		l.idler.callerSpinner = wait.Spinner{Home: config.Home, Clock: config.Watch.Stopwatch}
		l.idler.ownSpinner = l.idler.callerSpinner
		go l.serve()
	}
}

// lazyFrom is the least timeout under which work may be left alone until the next Tick.
const lazyFrom = 4 * time.Second

// Tick is called a few times a second. It has the goroutines take over from paused callers that have not come back.
func (d *Driver) Tick() {
	for _, l := range d.lanes() {
		if l.TryLock() {
			if l.helper.unattended && !l.stopped {
				l.helper.unattended = false
				l.handOver()
			}
			l.Unlock()
		}
	}
}

// Timeout is the longest that an operation may go without progress.
func (d *Driver) Timeout() time.Duration { return time.Duration(d.timeout.Load()) }

// SetTimeout changes the timeout, for operations in progress too.
func (d *Driver) SetTimeout(timeout time.Duration) { d.timeout.Store(int64(timeout)) }

// Stop ends the group over the notice that the judge has by now, and returns the group's error. Every operation is then over,
// and its buffers are free.
func (d *Driver) Stop() error { return d.end(nil) }

// end returns the group's error, once the first goroutine to get here has ended the group.
func (d *Driver) end(failed *Lane) error {
	if d.ends.Swap(true) {
		<-d.ended
		return d.ending
	}
	defer close(d.ended)
	for _, l := range d.lanes() {
		l.stop()
	}
	d.ending = d.End(failed)
	for _, l := range d.lanes() {
		l.Lock()
		l.work.Cancel(d.ending)
		l.Unlock()
		l.idler.sleeper.Poller.Close()
	}
	return d.ending
}
