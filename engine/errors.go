package engine

import (
	"fmt"

	"silvic-net/engine/internal/expose"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/member"
	"silvic-net/engine/internal/wire"
)

// Cause is the kind of an [Error].
type Cause uint8

// The causes. All but Usage end the group.
const (
	Usage      = Cause(0)               // a bad argument, or a closed group
	Failure    = Cause(wire.Failure)    // none of the others, such as a limit that was passed
	Rendezvous = Cause(wire.Rendezvous) // the ring did not form
	PeerLost   = Cause(wire.PeerLost)   // a rank died, closed early, froze or was cut off
	Mismatch   = Cause(wire.Mismatch)   // the ranks made different calls
	Timeout    = Cause(wire.Timeout)    // no progress for the timeout
	Aborted    = Cause(wire.Aborted)    // a rank called Abort, or was interrupted
)

// Error is the type of every error that this package returns.
type Error struct {
	Cause Cause
	Rank  int    // the rank that reports it, or -1 if there is none yet
	Peer  int    // the rank at fault, or -1 if there is no single one
	Call  uint64 // the number of the call that failed, from 1; or 0 outside calls, as for a message

	message string
	errorForBindings
}

// errorForBindings says whether the peer is dead, frozen or cut off.
type errorForBindings = expose.Ref[bool]

func (e *Error) Error() string { return e.message }

func usage(format string, args ...any) *Error {
	return &Error{Cause: Usage, Rank: wire.Nobody, Peer: wire.Nobody, message: fmt.Sprintf(format, args...)}
}

// endingError is how the end of a group looks from one rank.
func endingError(ending *member.Ending, rank int, roster failure.Roster) *Error {
	what := "a message failed"
	if ending.Number > 0 {
		what = fmt.Sprintf("call %d failed", ending.Number)
	}
	if ending.Notice.Cause == wire.Timeout {
		what += " when the timeout ran out"
	}
	e := noticeError(ending.Notice, rank, roster, what)
	e.Call = ending.Number
	return e
}

func connectError(notice wire.Notice, rank int, roster failure.Roster) *Error {
	if notice.Cause != wire.Aborted {
		notice.Cause = wire.Rendezvous
	}
	return noticeError(notice, rank, roster, "the ring did not form")
}

func noticeError(notice wire.Notice, rank int, roster failure.Roster, what string) *Error {
	return &Error{
		Cause: Cause(notice.Cause), Rank: rank, Peer: notice.Culprit, errorForBindings: expose.NewRef(notice.Departure == wire.Died),
		message: fmt.Sprintf("rank %d: %s: %s", rank, what, roster.Sentence(notice.Facts...)),
	}
}
