package engine

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/wire"
)

// TCPCollective is one rank's membership of a group. It runs one call at a time, on the caller's thread: a second
// call at once is an error that aborts the group. Its other methods may be called from anywhere.
type TCPCollective struct {
	x       *executor
	calls   atomic.Uint64 // the number of the latest, refused ones included
	busy    atomic.Bool   // from Start until the call is done or has failed
	closing atomic.Bool
	err     atomic.Pointer[Error] // set once, under mu, when the executor is released
	mu      sync.Mutex            // held while the executor runs
}

// Rank is this rank's place in the ring, from 0.
func (c *TCPCollective) Rank() int { return c.x.topology.Rank }

// WorldSize is the number of ranks.
func (c *TCPCollective) WorldSize() int { return c.x.topology.World }

// Timeout is the longest that a call may go without progress.
func (c *TCPCollective) Timeout() time.Duration { return time.Duration(c.x.timeout.Load()) }

// SetTimeout changes the timeout, for a call in progress too.
func (c *TCPCollective) SetTimeout(timeout time.Duration) error {
	if timeout <= 0 {
		return usage("the timeout must be positive, not %s", timeout)
	}
	c.x.timeout.Store(int64(min(timeout, maxTimeout)))
	return nil
}

// Abort ends the group. The call in progress and all later ones fail on every rank, with this rank and the reason.
func (c *TCPCollective) Abort(reason string) {
	c.x.abort(reason)
	c.end()
}

// Close leaves the group, and releases all that it holds. Calls that this rank has completed still complete on the
// others. It may be called again, and always returns nil.
func (c *TCPCollective) Close() error {
	c.closing.Store(true)
	turn, last := c.x.watch.Unfinished()
	when := fmt.Sprintf("after call %d", last)
	if last == 0 {
		when = "without completing a call"
	}
	c.x.watch.Post(wire.Notice{Cause: wire.PeerLost, Culprit: c.Rank(), Turn: turn, Text: fmt.Sprintf(
		"%s closed its group %s; all ranks must make the same calls", c.x.watch.Roster.Name(c.Rank()), when)})
	c.end()
	return nil
}

// Start begins a call, for language bindings that must check for signals while it runs. It returns after at most
// about 150 ms, or when a signal arrives; call [TCPCollective.Resume] until the call is done or fails. The call's
// buffers are in use until then, or until Abort or Close has returned.
func (c *TCPCollective) Start(call *Call) (Progress, error) {
	if err := c.err.Load(); err != nil {
		return Progress{}, err
	}
	if !c.busy.CompareAndSwap(false, true) {
		c.Abort("two of its threads made calls at once")
		return Progress{}, usage("rank %d: another thread is in a call on this group, which is now aborted; "+
			"make one call at a time, or give each thread a group of its own", c.Rank())
	}
	description := wire.Call{Number: c.calls.Add(1)}
	if err := call.describe(&description, &c.x.topology); err != nil {
		c.busy.Store(false)
		return Progress{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.err.Load(); err != nil {
		return Progress{}, err
	}
	c.x.begin(call, &description)
	return c.run()
}

// Resume continues the call that Start began. out is the larger buffer that [Progress] asked for, or else nil;
// the old one is free when Resume returns.
func (c *TCPCollective) Resume(out []byte) (Progress, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.err.Load(); err != nil {
		return Progress{}, err
	}
	if !c.x.active {
		return Progress{}, usage("there is no call to resume")
	}
	if len(out) > 0 {
		c.x.grow(out)
	}
	return c.run()
}

// Skip counts a call that a language binding refused, so that ranks which were not refused cannot pair their call
// with this rank's next. It returns the error that ended the group, if there is one.
func (c *TCPCollective) Skip() error {
	if err := c.err.Load(); err != nil {
		return err
	}
	c.calls.Add(1)
	return nil
}

// Descriptors lists the group's sockets, for language bindings. A forked child must close its copies, which would
// otherwise hide this process's death from its peers.
func (c *TCPCollective) Descriptors() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	fds := c.x.watch.Descriptors()
	for l := range c.x.links {
		fds = append(fds, l.Descriptor())
	}
	return fds
}

func (c *TCPCollective) run() (Progress, error) {
	switch c.x.run() {
	case completed:
		c.busy.Store(false)
		return Progress{Done: true}, nil
	case paused:
		return Progress{Need: c.x.need}, nil
	default:
		return Progress{}, c.latch()
	}
}

func (c *TCPCollective) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err.Load() == nil {
		_ = c.latch()
	}
}

// latch turns the pending notice into the error of this call and all later ones, and releases the executor.
func (c *TCPCollective) latch() *Error {
	notice, _ := c.x.pending()
	number := c.calls.Load() + 1
	if c.x.active {
		number = c.x.sending.Call().Number
	}
	err := noticeError(notice, c.Rank(), number)
	if c.closing.Load() {
		err = usage("rank %d: the group is closed", c.Rank())
	}
	c.err.Store(err)
	c.x.release()
	return err
}
