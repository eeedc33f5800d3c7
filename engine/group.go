package engine

import (
	"errors"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/execute"
	"silvic-net/engine/internal/member"
)

// TCPCollective is one rank's membership of a group. Its collectives run one at a time, in the order in which they were
// made. A second blocking call at once is an error that aborts the group. Its other methods may be called from anywhere.
type TCPCollective struct {
	member  *member.Member
	closed  atomic.Bool
	ended   atomic.Pointer[Error] // the error of every call, once the group has ended
	intoOut atomic.Pointer[gatherIntoOut]
}

// Rank is this rank's place in the ring, from 0.
func (c *TCPCollective) Rank() int { return c.member.Rank }

// WorldSize is the number of ranks.
func (c *TCPCollective) WorldSize() int { return c.member.World }

// Timeout is the longest that a call may go without progress.
func (c *TCPCollective) Timeout() time.Duration { return c.member.Runner.Timeout() }

// SetTimeout changes the timeout, for a call in progress too.
func (c *TCPCollective) SetTimeout(timeout time.Duration) error {
	if timeout <= 0 {
		return usage("the timeout must be positive, not %s", timeout)
	}
	c.member.Runner.SetTimeout(min(timeout, maxTimeout))
	return nil
}

// Abort ends the group. The call in progress and all later ones fail on every rank, with this rank and the reason.
func (c *TCPCollective) Abort(reason string) {
	c.member.Abort(reason)
	_ = c.Skip() // fixes the error, which a later Close must not change
}

// Close leaves the group, and releases all that it holds. Calls that this rank has completed still complete on the
// others. It may be called again, and always returns nil.
func (c *TCPCollective) Close() error {
	c.closed.Store(true)
	c.member.Leave()
	c.intoOut.Swap(nil).free()
	return nil
}

// Descriptors lists the group's sockets, for language bindings. A forked child must close its copies, which would
// otherwise hide this process's death from its peers.
func (c *TCPCollective) Descriptors() []int { return c.member.Descriptors() }

// public turns an error of the queue or the mailbox into an *Error.
func (c *TCPCollective) public(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, execute.ErrSecondCaller) {
		c.Abort("two of its threads made calls at once")
		return usage("rank %d: %v, which is now aborted; never make two blocking calls at once, or give each thread a group of its own",
			c.Rank(), err)
	}
	ending, ok := errors.AsType[*execute.Ending](err)
	if !ok {
		return usage("%v", err)
	}
	e := endingError(ending, c.Rank())
	if c.closed.Load() {
		e = usage("rank %d: the group is closed", c.Rank())
	}
	c.ended.CompareAndSwap(nil, e)
	return c.ended.Load()
}
