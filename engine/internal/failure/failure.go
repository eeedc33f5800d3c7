// Package failure makes the notice for each way in which a group can fail, and the sentence that shows a notice to a
// user. It is pure. No constructor sets a notice's Turn.
package failure

import (
	"fmt"
	"strings"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/wire"
)

const sameCallsHint = "; all ranks must make the same calls"

func notice(cause wire.Cause, culprit int, format string, args ...any) wire.Notice {
	return wire.Notice{Cause: cause, Culprit: culprit, Text: fmt.Sprintf(format, args...)}
}

// Sentence says what a notice means. It is the same on every rank.
func Sentence(n wire.Notice) string { return n.Text }

// Aborted is the notice of a rank that ends the group on purpose.
func Aborted(r Roster, rank int, reason string) wire.Notice {
	return notice(wire.Aborted, rank, "%s aborted the group: %s", r.Name(rank), reason)
}

// Closed is the notice of a rank that closes its group after a call, or after none if that is 0. It quotes the failure
// of another group of its process, unless that is nil.
func Closed(r Roster, rank int, lastCall uint64, other *wire.Notice) wire.Notice {
	when, why := "without completing a call", sameCallsHint
	if lastCall > 0 {
		when = fmt.Sprintf("after call %d", lastCall)
	}
	if other != nil {
		why = "; another group of its process had failed: " + other.Text
	}
	n := notice(wire.PeerLost, rank, "%s closed its group %s%s", r.Name(rank), when, why)
	n.Departure = wire.Left
	return n
}

// Missed turns the notice of a rank that closed into the failure of a send or a receive that waits for that rank.
func Missed(n wire.Notice, wait wire.Wait) wire.Notice {
	if n.Turn = 0; n.Departure == wire.Left {
		n.Departure, n.Text = wire.Stayed, strings.TrimSuffix(n.Text, sameCallsHint)+"; "+DescribeWait(wait)
	}
	return n
}

// NoSenders is the failure of a receive from any rank, once every other rank has closed its group.
func NoSenders(r Roster, rank, tag int) wire.Notice {
	wait := DescribeWait(wire.Wait{Rank: int32(rank), Peer: wire.Nobody, Tag: int32(tag), Unmatched: wire.NoTag})
	if len(r) == 2 {
		return notice(wire.PeerLost, 1-rank, "%s, the only other rank, has closed its group; %s", r.Name(1-rank), wait)
	}
	return notice(wire.PeerLost, wire.Nobody, "every other rank has closed its group; %s", wait)
}

// NoMemoryForGather is the notice of a rank that cannot allocate the result of a gather.
func NoMemoryForGather(r Roster, rank, size int, err error) wire.Notice {
	return Aborted(r, rank, fmt.Sprintf("it has no memory for a gather of %d bytes (%v)", size, err))
}

// NoMemoryForObject is the notice of a rank that cannot allocate an object that it is sent.
func NoMemoryForObject(r Roster, rank, size int, err error) wire.Notice {
	return Aborted(r, rank, fmt.Sprintf("it has no memory for an object of %d bytes (%v)", size, err))
}

// GatherTooLarge is the notice for a gather of more than max_gather_bytes, with the rank whose block is the longest.
func GatherTooLarge(size int, limit int64, longestRank, longest int) wire.Notice {
	return notice(wire.Failure, wire.Nobody, "the gather would hold %d bytes, which is more than max_gather_bytes (%d); the "+
		"longest block is rank %d's, of %d bytes; send less, or raise the limit on all ranks", size, limit, longestRank, longest)
}

// AlltoallTooLarge is the notice for an exchange of blocks that would bring one rank more than max_gather_bytes.
func AlltoallTooLarge(receiver, size int, limit int64) wire.Notice {
	return notice(wire.Failure, wire.Nobody, "rank %d would receive %d bytes, which is more than max_gather_bytes (%d); send "+
		"less, or raise the limit on all ranks", receiver, size, limit)
}

// ObjectTooLarge is the notice for a message whose object has more than max_gather_bytes.
func ObjectTooLarge(sender, receiver, size int, limit int64) wire.Notice {
	return notice(wire.Failure, wire.Nobody, "rank %d sent rank %d an object of %d bytes, which is more than max_gather_bytes "+
		"(%d); send less, or raise the limit on all ranks", sender, receiver, size, limit)
}

// ImpossibleLength is the notice for a block whose announced length is negative or beyond wire.MaxBlock.
func ImpossibleLength() wire.Notice {
	return notice(wire.Failure, wire.Nobody, "a rank announced a block of an impossible length; the stream is corrupt")
}

// Damaged is the notice for bytes that changed between two ranks. It names the link, and neither of its ends.
func Damaged(r Roster, sender, receiver int, what error) wire.Notice {
	return notice(wire.Failure, wire.Nobody, "data was damaged on the link from %s to %s: %v; check the network, any "+
		"forwarder between them, and both hosts' memory", r.Name(sender), r.Name(receiver), what)
}

// MalformedInCall is the notice for a frame that no rank in the same collective would send.
func MalformedInCall(r Roster, sender, receiver int, what error, in wire.Call) wire.Notice {
	return notice(wire.Mismatch, sender, "%s sent rank %d %v, in %s; the stream is corrupt", r.Name(sender), receiver, what, call.Format(in))
}

// MalformedInMessages is the notice for a frame that no rank would send on a link for messages.
func MalformedInMessages(r Roster, sender, receiver int, what error) wire.Notice {
	return notice(wire.Mismatch, sender, "%s sent rank %d %v, among its messages; the stream is corrupt", r.Name(sender), receiver, what)
}

// MessageMismatch is the notice for a message that does not fit its receive. Each side is a head, as FormatMessage takes
// it. The source is what the receive asked for: the sender, or wire.Nobody for any rank.
func MessageMismatch(r Roster, sender int, sent wire.Call, receiver int, awaited wire.Call, source int) wire.Notice {
	return notice(wire.Mismatch, wire.Nobody, "a message does not fit its receive: %s called %s; %s called %s",
		r.Name(sender), FormatMessage(sent, true, receiver), r.Name(receiver), FormatMessage(awaited, false, source))
}

// PollFailed is the notice of a rank that cannot wait for its links.
func PollFailed(rank int, err error) wire.Notice {
	return notice(wire.Failure, rank, "poll failed on rank %d: %v", rank, err)
}

// Internal is the notice for a recovered panic.
func Internal(rank int, panicked any) wire.Notice {
	return notice(wire.Failure, rank, "internal error on rank %d: %v", rank, panicked)
}

// CannotEquip is the notice of a rank whose system refuses it something that set-up needs. The error has been through
// rendezvous.Explain.
func CannotEquip(rank int, err error) wire.Notice {
	return notice(wire.Rendezvous, rank, "%v", err)
}
