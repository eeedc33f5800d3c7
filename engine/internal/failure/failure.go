// Package failure describes the ways in which a group can fail. A failure travels as a notice, which holds facts. Only
// the rank that shows it to a user makes a sentence of those.
//
// The package is pure. No constructor sets a notice's Turn.
package failure

import (
	"slices"

	"silvic-net/engine/internal/wire"
)

// New makes a notice whose culprit, if it has one, is still there.
func New(cause wire.Cause, culprit int, facts ...wire.Fact) wire.Notice {
	return wire.Notice{Cause: cause, Culprit: culprit, Facts: facts}
}

// Gone makes the notice of a rank that has left or died.
func Gone(rank int, how wire.Departure, facts ...wire.Fact) wire.Notice {
	return wire.Notice{Cause: wire.PeerLost, Culprit: rank, Departure: how, Facts: facts}
}

// Aborted is the notice of a rank that ends the group on purpose.
func Aborted(rank int, reason string) wire.Notice {
	return New(wire.Aborted, rank, aborted.With(rank, reason))
}

// Closed is the notice of a rank that closes its group after a call, or after none if that is 0. It may know why.
func Closed(rank int, lastCall uint64, why []wire.Fact) wire.Notice {
	when := closedAfter.With(rank, lastCall)
	if lastCall == 0 {
		when = closedAtOnce.With(rank)
	}
	if len(why) == 0 {
		why = []wire.Fact{sameCallsHint.With()}
	}
	return Gone(rank, wire.Left, append([]wire.Fact{when}, why...)...)
}

// Missed turns the notice of a rank that closed into a fault, since others still wait for that rank.
func Missed(n wire.Notice, waits ...wire.Fact) wire.Notice {
	if n.Turn = 0; n.Departure == wire.Left {
		n.Departure, n.Facts = wire.Stayed, append(slices.DeleteFunc(slices.Clone(n.Facts), sameCallsHint.Is), waits...)
	}
	return n
}

// NoSenders is the failure of a receive from any rank, once every other rank has closed its group.
func NoSenders(world, rank, tag int) wire.Notice {
	if world == 2 {
		return New(wire.PeerLost, 1-rank, onlyOtherClosed.With(1-rank), awaitsAny.With(rank, tag))
	}
	return New(wire.PeerLost, wire.Nobody, othersClosed.With(), awaitsAny.With(rank, tag))
}

// NoMemoryForGather is the notice of a rank that cannot allocate the result of a gather.
func NoMemoryForGather(rank, size int, err error) wire.Notice {
	return New(wire.Aborted, rank, noMemoryFor.With(rank, "a gather", size, err))
}

// NoMemoryForObject is the notice of a rank that cannot allocate an object that it is sent.
func NoMemoryForObject(rank, size int, err error) wire.Notice {
	return New(wire.Aborted, rank, noMemoryFor.With(rank, "an object", size, err))
}

// GatherTooLarge is the notice for a gather of more than max_gather_bytes, with the rank whose block is the longest.
func GatherTooLarge(size int, limit int64, longestRank, longest int) wire.Notice {
	return New(wire.Failure, wire.Nobody, gatherTooLarge.With(size, limit, longestRank, longest), limitHint.With())
}

// AlltoallTooLarge is the notice for an exchange of blocks that would bring one rank more than max_gather_bytes.
func AlltoallTooLarge(receiver, size int, limit int64) wire.Notice {
	return New(wire.Failure, wire.Nobody, shuffleTooLarge.With(receiver, size, limit), limitHint.With())
}

// ObjectTooLarge is the notice for a message whose object has more than max_gather_bytes.
func ObjectTooLarge(sender, receiver, size int, limit int64) wire.Notice {
	return New(wire.Failure, wire.Nobody, objectTooLarge.With(sender, receiver, size, limit), limitHint.With())
}

// ImpossibleLength is the notice for a block whose announced length is negative or beyond wire.MaxBlock.
func ImpossibleLength() wire.Notice { return New(wire.Failure, wire.Nobody, impossibleLength.With()) }

// Damaged is the notice for bytes that changed between two ranks. It names the link, and neither of its ends.
func Damaged(sender, receiver int, what error) wire.Notice {
	return New(wire.Failure, wire.Nobody, damaged.With(sender, receiver, what))
}

// MalformedInCall is the notice for a frame that no rank in the same collective would send.
func MalformedInCall(sender, receiver int, what error, in wire.Call) wire.Notice {
	return New(wire.Mismatch, sender, malformedInCall.With(sender, receiver, what, in))
}

// MalformedInMessages is the notice for a frame that no rank would send on a link for messages.
func MalformedInMessages(sender, receiver int, what error) wire.Notice {
	return New(wire.Mismatch, sender, malformedInMessages.With(sender, receiver, what))
}

// MessageMismatch is the notice for a message that does not fit its receive. Each side is a head, as FormatMessage takes
// it. The source is what the receive asked for: the sender, or wire.Nobody for any rank.
func MessageMismatch(sender int, sent wire.Call, receiver int, awaited wire.Call, source int) wire.Notice {
	return New(wire.Mismatch, wire.Nobody, messageMismatch.With(sender, sent, receiver, receiver, awaited, source))
}

// PollFailed is the notice of a rank that cannot wait for its links.
func PollFailed(rank int, err error) wire.Notice {
	return New(wire.Failure, rank, pollFailed.With(rank, err))
}

// Internal is the notice for a recovered panic.
func Internal(rank int, panicked any) wire.Notice {
	return New(wire.Failure, rank, internal.With(rank, panicked))
}
