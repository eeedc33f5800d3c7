package wire

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
)

// MaxText is the most bytes of explanation that a notice carries.
const MaxText = 2048

// Nobody stands where a rank would, when there is none to name.
const Nobody = -1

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

// Message is a Heartbeat, a Goodbye, a Notice, a Tally, a Question or an Answer.
type Message interface {
	// Encode lays the message out: its type, the length of its body, a checksum of those, the body, and a checksum.
	Encode() []byte
}

// Heartbeat tells a neighbour that this process is running.
type Heartbeat struct{}

// Goodbye tells a neighbour that this rank hangs up on purpose, and so has not died.
type Goodbye struct{}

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
	Text      string
	Departure Departure
}

// Question asks a rank what it is doing.
type Question struct{ Rank int }

// Answer is what that rank says.
type Answer struct {
	Rank int
	Text string
}

const (
	heartbeatType = iota + 1
	noticeType
	tallyType
	goodbyeType
	questionType
	answerType

	checksumSize = 4
	// The envelope has a checksum of its own, since a damaged length would swallow the heartbeats that follow.
	envelopeSize = 3 + checksumSize
	noticeSize   = 14
	maxBody      = 32 << 10
)

func envelope(messageType byte, size int) (whole, body []byte) {
	whole = make([]byte, envelopeSize+size, envelopeSize+size+checksumSize)
	whole[0] = messageType
	le.PutUint16(whole[1:], uint16(size))
	seal(whole[:3])
	return whole, whole[envelopeSize:]
}

func seal(message []byte) []byte { return le.AppendUint32(message, crc32.ChecksumIEEE(message)) }

// Encode implements Message.
func (Heartbeat) Encode() []byte {
	whole, _ := envelope(heartbeatType, 0)
	return seal(whole)
}

// Encode implements Message.
func (Goodbye) Encode() []byte {
	whole, _ := envelope(goodbyeType, 0)
	return seal(whole)
}

// Encode implements Message.
func (n Notice) Encode() []byte {
	text := Clip(n.Text)
	whole, b := envelope(noticeType, noticeSize+len(text))
	b[0] = byte(n.Cause)
	le.PutUint32(b[1:], uint32(n.Culprit))
	le.PutUint64(b[5:], n.Turn)
	b[13] = byte(n.Departure)
	copy(b[noticeSize:], text)
	return seal(whole)
}

// Encode implements Message.
func (q Question) Encode() []byte {
	whole, b := envelope(questionType, 4)
	le.PutUint32(b, uint32(q.Rank))
	return seal(whole)
}

// Encode implements Message.
func (a Answer) Encode() []byte {
	text := Clip(a.Text)
	whole, b := envelope(answerType, 4+len(text))
	le.PutUint32(b, uint32(a.Rank))
	copy(b[4:], text)
	return seal(whole)
}

// Clip makes a text fit a notice: valid UTF-8, and at most MaxText bytes.
func Clip(text string) string {
	const ellipsis = "..."
	if len(text) > MaxText {
		text = text[:MaxText-len(ellipsis)] + ellipsis
	}
	return strings.ToValidUTF8(text, "")
}

// ErrMalformed is wrapped by the errors for bytes that are no control message.
var ErrMalformed = errors.New("malformed control message")

// ErrDamaged is the error for a control message that changed on its way.
var ErrDamaged = errors.New("a control message does not match its checksum")

// ReadMessage reads one control message.
func ReadMessage(r io.Reader) (Message, error) {
	var head [envelopeSize]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := int(le.Uint16(head[1:]))
	if size > maxBody || le.Uint32(head[3:]) != crc32.ChecksumIEEE(head[:3]) {
		return nil, ErrDamaged
	}
	b := make([]byte, size+checksumSize)
	if _, err := io.ReadFull(r, b); err != nil {
		return nil, err
	}
	b, checksum := b[:size], le.Uint32(b[size:])
	switch {
	case checksum != crc32.Update(crc32.ChecksumIEEE(head[:]), crc32.IEEETable, b):
		return nil, ErrDamaged
	case head[0] == heartbeatType && size == 0:
		return Heartbeat{}, nil
	case head[0] == goodbyeType && size == 0:
		return Goodbye{}, nil
	case head[0] == noticeType && size >= noticeSize && size <= noticeSize+MaxText:
		n := Notice{Cause(b[0]), signed(b[1:]), le.Uint64(b[5:]), Clip(string(b[noticeSize:])), Departure(b[13])}
		if n.Cause != 0 && n.Cause < causeEnd && rankOrNobody(n.Culprit) && n.Departure <= Died {
			return n, nil
		}
	case head[0] == questionType && size == 4 && le.Uint32(b) < MaxWorld:
		return Question{signed(b)}, nil
	case head[0] == answerType && size >= 4 && le.Uint32(b) < MaxWorld:
		return Answer{signed(b), Clip(string(b[4:]))}, nil
	case head[0] == tallyType:
		if t, ok := parseTally(b); ok {
			return t, nil
		}
	}
	return nil, fmt.Errorf("%w of type %d", ErrMalformed, head[0])
}

func signed(b []byte) int { return int(int32(le.Uint32(b))) }

func rankOrNobody(rank int) bool { return rank >= Nobody && rank < MaxWorld }
