package wire

import (
	"bytes"
	"encoding/binary"
	"strings"
)

// Cause is why a group ended.
type Cause uint8

// The causes.
const (
	Failure Cause = iota + 1 // none of the others, such as a limit
	Rendezvous
	PeerLost
	Mismatch
	Timeout
	Aborted
	causeEnd
)

// CauseNames names each cause. No notice has the first, which is that of a call that one rank refused.
var CauseNames = [causeEnd]string{
	"usage", Failure: "failure", Rendezvous: "rendezvous", PeerLost: "peer_lost", Mismatch: "mismatch",
	Timeout: "timeout", Aborted: "aborted",
}

// Departure says how the culprit of a notice went, if it did.
type Departure uint8

// The departures. Every notice but one of a rank that Left is a fault.
const (
	Stayed Departure = iota
	Left             // it closed its group, which ends the collectives but not the messages of other ranks
	Died             // its process is gone or frozen, which ends the groups that were split from this one too
)

// Notice ends the group. A turn is a call that really ran: unlike a call's number, it does not count refusals, so
// it is the same on all ranks.
type Notice struct {
	Cause     Cause
	Culprit   int    // or Nobody
	Turn      uint64 // the first turn that cannot complete
	Departure Departure
	Facts     []Fact // never modified, since copies of a notice share them
}

// Fact is one thing that is known of a failure. Package failure lists the kinds, and puts them into words.
type Fact struct {
	Kind   uint32
	Values []int64  // ranks, numbers, durations and calls
	Texts  []string // that come from outside, such as an abort's reason or the system's error
}

const (
	// MaxText is the most bytes that one text of a fact keeps.
	MaxText    = 2048
	noticeSize = 14
)

// Clip makes a text fit a fact: valid UTF-8, and at most MaxText bytes.
func Clip(text string) string {
	const ellipsis = "..."
	if len(text) > MaxText {
		text = text[:MaxText-len(ellipsis)] + ellipsis
	}
	return strings.ToValidUTF8(text, "")
}

// Encode implements Message.
func (n Notice) Encode() []byte {
	b := le.AppendUint64(le.AppendUint32([]byte{byte(n.Cause)}, uint32(n.Culprit)), n.Turn)
	return message(noticeType, appendFacts(append(b, byte(n.Departure)), n.Facts))
}

func parseNotice(b []byte) (n Notice, ok bool) {
	if len(b) < noticeSize {
		return n, false
	}
	n = Notice{Cause: Cause(b[0]), Culprit: signed(b[1:]), Turn: le.Uint64(b[5:]), Departure: Departure(b[13])}
	n.Facts, ok = parseFacts(b[noticeSize:])
	return n, ok && n.Cause != 0 && n.Cause < causeEnd && rankOrNobody(n.Culprit) && n.Departure <= Died
}

type factHead struct {
	Kind          uint32
	Values, Texts uint8
}

// appendFacts leaves out those that would not fit a message.
func appendFacts(b []byte, facts []Fact) []byte {
	for _, f := range facts {
		before := len(b)
		b, _ = binary.Append(b, le, factHead{f.Kind, uint8(len(f.Values)), uint8(len(f.Texts))})
		b, _ = binary.Append(b, le, f.Values)
		for _, text := range f.Texts {
			b = append(le.AppendUint16(b, uint16(len(text))), text...)
		}
		if len(b) > maxBody {
			return b[:before]
		}
	}
	return b
}

func parseFacts(b []byte) (facts []Fact, ok bool) {
	body := bytes.NewBuffer(b)
	read := func(part any) bool { return binary.Read(body, le, part) == nil }
	for body.Len() > 0 {
		var head factHead
		if !read(&head) {
			return nil, false
		}
		f := Fact{Kind: head.Kind, Values: make([]int64, head.Values)}
		if !read(f.Values) {
			return nil, false
		}
		for range head.Texts {
			var length uint16
			if !read(&length) || int(length) > min(body.Len(), MaxText) {
				return nil, false
			}
			f.Texts = append(f.Texts, Clip(string(body.Next(int(length)))))
		}
		facts = append(facts, f)
	}
	return facts, true
}
