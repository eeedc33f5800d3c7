package wire

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"
)

// MaxParties is the most parties that a tally tells apart. Ranks that agree on their calls make at most three.
const MaxParties = 16

// Tally is a roll call. It passes from rank to rank, and each adds its own answer.
type Tally struct {
	TallyHead
	Parties []Party
	Waits   []Wait // at most one for each rank
}

// TallyHead is the part of a tally whose size is fixed.
type TallyHead struct {
	Asker    int32
	Serial   uint32 // counts the asker's roll calls
	Leg      Leg
	Hops     uint16
	Patience time.Duration // how long a rank may have been silent before the tally gives up on it
	Silent   int32         // such a rank, or Nobody
	Witness  int32         // the neighbour that found it so
	Frozen   bool          // and found that its host still answers
	Stuck    Stuck
	Counted  Ranks
}

// Leg is the part of its way that a tally is on.
type Leg uint8

// The legs.
const (
	Outward   Leg = iota // to ever higher ranks, round the ring
	Returning            // the other way, from a gap in the ring
	Published            // complete, and to all ranks
)

// Party is the ranks that are at the same point among the collectives.
type Party struct {
	Turn   uint64 // the last that they started
	Call   Call   // made in that turn
	Inside bool
	Idle   time.Duration // the longest since one of them finished a call
	Ranks  Ranks
}

// Stuck is the rank that is likeliest to hold up a collective from inside it.
type Stuck struct {
	Rank                int32 // or Nobody
	Awaits              int32 // the peer that it is blocked on, or Nobody
	Turn, Number, Steps uint64
}

// NoTag stands where a tag would, when there is none.
const NoTag = -1

// Wait is a message that a rank is waiting to send or receive.
type Wait struct {
	Rank, Peer int32 // a peer of Nobody is any rank
	Tag        int32
	Unmatched  int32 // the tag of a message that has come from the peer, and that no receive has taken; or NoTag
	Sends      bool
	Age        time.Duration // since it last moved
}

// Ranks is a set of ranks.
type Ranks [MaxWorld / 64]uint64

// Add puts a rank in the set.
func (s *Ranks) Add(rank int) { s[rank/64] |= 1 << (rank % 64) }

// Has reports whether a rank is in the set.
func (s *Ranks) Has(rank int) bool { return rank >= 0 && s[rank/64]>>(rank%64)&1 != 0 }

// All yields the ranks in order.
func (s *Ranks) All(yield func(int) bool) {
	for rank := range MaxWorld {
		if s.Has(rank) && !yield(rank) {
			return
		}
	}
}

// Encode implements Message.
func (t Tally) Encode() []byte {
	var body bytes.Buffer
	for _, part := range []any{&t.TallyHead, [2]uint16{uint16(len(t.Parties)), uint16(len(t.Waits))}, t.Parties, t.Waits} {
		_ = binary.Write(&body, le, part) // all have a fixed size
	}
	return message(tallyType, body.Bytes())
}

func parseTally(b []byte) (t Tally, ok bool) {
	body := bytes.NewReader(b)
	read := func(part any) bool { return binary.Read(body, le, part) == nil }
	var counts [2]uint16
	if !read(&t.TallyHead) || !read(&counts) || counts[0] > MaxParties || counts[1] > MaxWorld {
		return t, false
	}
	t.Parties, t.Waits = make([]Party, counts[0]), make([]Wait, counts[1])
	if !read(t.Parties) || !read(t.Waits) || body.Len() > 0 || t.Leg > Published {
		return t, false
	}
	ranks := []int32{t.Asker, t.Silent, t.Witness, t.Stuck.Rank, t.Stuck.Awaits}
	for _, wait := range t.Waits {
		ranks = append(ranks, wait.Rank, wait.Peer)
	}
	return t, !slices.ContainsFunc(ranks, func(rank int32) bool { return !rankOrNobody(int(rank)) })
}
