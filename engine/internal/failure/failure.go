// Package failure describes the ways in which a group can fail. A failure travels as a notice, which holds facts. Only
// the rank that shows it to a user makes a sentence of those.
//
// The package is pure. Only package judge makes notices with it, and only that sets their turns.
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
	if n.Departure == wire.Left {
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

// GatherTooLarge describes a gather of more than max_gather_bytes, with the rank whose block is the longest.
func GatherTooLarge(size int, limit int64, longestRank, longest int) []wire.Fact {
	return []wire.Fact{gatherTooLarge.With(size, limit, longestRank, longest), limitHint.With()}
}

// AlltoallTooLarge describes an exchange of blocks that would bring one rank more than max_gather_bytes.
func AlltoallTooLarge(receiver, size int, limit int64) []wire.Fact {
	return []wire.Fact{shuffleTooLarge.With(receiver, size, limit), limitHint.With()}
}

// ObjectTooLarge describes a message whose object has more than max_gather_bytes.
func ObjectTooLarge(sender, receiver, size int, limit int64) []wire.Fact {
	return []wire.Fact{objectTooLarge.With(sender, receiver, size, limit), limitHint.With()}
}

// ImpossibleLength describes a block whose announced length is negative or beyond wire.MaxBlock.
func ImpossibleLength() []wire.Fact { return []wire.Fact{impossibleLength.With()} }
