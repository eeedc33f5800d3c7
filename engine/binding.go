package engine

import (
	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/execute"
)

// Start begins a blocking call, for language bindings that must check for signals while it runs. It returns after at
// most about 150 ms, or when a signal arrives; call [TCPCollective.Resume] until the call is done or fails. The call's
// buffers are in use until then, or until Abort or Close has returned.
func (c *TCPCollective) Start(request *Call) (Progress, error) {
	if c.intoOut.Load() != nil && c.ended.Load() == nil {
		return Progress{}, c.public(execute.ErrSecondCaller)
	}
	var arguments call.Arguments
	request.copyTo(&arguments)
	if arguments.Allocate == nil && call.HasBlocks(arguments.Kind) {
		return c.startIntoOut(&arguments)
	}
	done, err := c.member.Queue.Start(&arguments)
	return Progress{Done: done}, c.public(err)
}

// Resume continues the call that Start began. out is the larger buffer that [Progress] asked for, or else nil;
// the old one is free when Resume returns.
func (c *TCPCollective) Resume(out []byte) (Progress, error) {
	if g := c.intoOut.Swap(nil); g != nil {
		return c.resumeIntoOut(g, out)
	}
	done, err := c.member.Queue.Resume()
	return Progress{Done: done}, c.public(err)
}

// Submit queues a call behind those made so far, and returns at once. Unless it returns an error, done is called
// once, with the outcome, and the call's buffers are in use until then. done runs on any goroutine. It must not block,
// or use the group. A call of blocks of any lengths needs [Call.Allocate].
func (c *TCPCollective) Submit(request *Call, done func(error)) error {
	var arguments call.Arguments
	request.copyTo(&arguments)
	return c.public(c.member.Queue.Submit(&arguments, func(err error) { done(c.public(err)) }))
}

// Skip counts a call that a language binding refused, so that ranks which were not refused cannot pair their call
// with this rank's next. It returns the error that ended the group, if there is one.
func (c *TCPCollective) Skip() error { return c.public(c.member.Queue.Skip()) }
