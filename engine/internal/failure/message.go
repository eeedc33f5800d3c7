package failure

import (
	"fmt"

	"silvic-net/engine/internal/wire"
)

// FormatMessage shows a send or a receive as its caller wrote it. The head is that of the message's first frame: Root
// holds the tag, and an Op other than 0 marks an object. A peer of wire.Nobody is any rank.
func FormatMessage(head wire.Call, sends bool, peer int) string {
	verb, role := "recv", "source"
	if sends {
		verb, role = "send", "dest"
	}
	array := head.DType.String() + head.Digest.Describe(head.Count)
	switch object := head.Op != 0; {
	case object && peer == wire.Nobody:
		return fmt.Sprintf("%s_any_object(tag %d)", verb, head.Root)
	case object:
		return fmt.Sprintf("%s_object(%s %d, tag %d)", verb, role, peer, head.Root)
	case peer == wire.Nobody:
		return fmt.Sprintf("%s_any(%s, tag %d)", verb, array, head.Root)
	default:
		return fmt.Sprintf("%s(%s, %s %d, tag %d)", verb, array, role, peer, head.Root)
	}
}

// Waiting says what message a rank is waiting for.
func Waiting(w wire.Wait) wire.Fact {
	switch unmatched := w.Unmatched != wire.NoTag; {
	case w.Sends:
		return awaitsReceiver.With(w.Rank, w.Peer, w.Tag)
	case w.Peer == wire.Nobody && unmatched:
		return awaitsAnyOtherTag.With(w.Rank, w.Tag, w.Unmatched)
	case w.Peer == wire.Nobody:
		return awaitsAny.With(w.Rank, w.Tag)
	case unmatched:
		return awaitsOtherTag.With(w.Rank, w.Tag, w.Peer, w.Unmatched)
	default:
		return awaitsSender.With(w.Rank, w.Tag, w.Peer)
	}
}
