package wire

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"time"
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

// Message is a Heartbeat, a Notice or a Status.
type Message interface {
	// Encode lays the message out: its type, the length of its body, the body, and a checksum.
	Encode() []byte
}

// Heartbeat tells a neighbour that this process is running.
type Heartbeat struct{}

// Notice ends the group. A turn is a call that really ran: unlike a call's number, it does not count refusals, so
// it is the same on all ranks.
type Notice struct {
	Cause   Cause
	Culprit int    // or Nobody
	Turn    uint64 // the first turn that cannot complete
	Text    string
}

// Status is a rank's answer to a roll call. A status of a new epoch is also the question.
type Status struct {
	Epoch  uint64
	Rank   int
	Turn   uint64 // the last that it started
	Call   Call   // made in that turn
	Inside bool
	Awaits int           // the peer that it is blocked on, or Nobody
	Steps  uint64        // how far it got in the call
	Idle   time.Duration // since it finished the call, if it did
}

const (
	heartbeatType = iota + 1
	noticeType
	statusType

	envelopeSize = 3
	checksumSize = 4
	noticeSize   = 13
	statusSize   = 41 + CallSize
)

func envelope(messageType byte, size int) (whole, body []byte) {
	whole = make([]byte, envelopeSize+size, envelopeSize+size+checksumSize)
	whole[0] = messageType
	le.PutUint16(whole[1:], uint16(size))
	return whole, whole[envelopeSize:]
}

func seal(message []byte) []byte { return le.AppendUint32(message, crc32.ChecksumIEEE(message)) }

// Encode implements Message.
func (Heartbeat) Encode() []byte {
	whole, _ := envelope(heartbeatType, 0)
	return seal(whole)
}

// Encode implements Message.
func (n Notice) Encode() []byte {
	text := Clip(n.Text)
	whole, b := envelope(noticeType, noticeSize+len(text))
	b[0] = byte(n.Cause)
	le.PutUint32(b[1:], uint32(n.Culprit))
	le.PutUint64(b[5:], n.Turn)
	copy(b[noticeSize:], text)
	return seal(whole)
}

// Encode implements Message.
func (s Status) Encode() []byte {
	whole, b := envelope(statusType, statusSize)
	le.PutUint64(b, s.Epoch)
	le.PutUint32(b[8:], uint32(s.Rank))
	le.PutUint64(b[12:], s.Turn)
	le.PutUint32(b[20:], uint32(s.Awaits))
	le.PutUint64(b[24:], s.Steps)
	le.PutUint64(b[32:], uint64(s.Idle))
	b[40] = flag(s.Inside)
	s.Call.put(b[41:])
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
	if size > noticeSize+MaxText {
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
	case head[0] == noticeType && size >= noticeSize:
		n := Notice{Cause(b[0]), signed(b[1:]), le.Uint64(b[5:]), Clip(string(b[noticeSize:]))}
		if n.Cause != 0 && n.Cause < causeEnd && rankOrNobody(n.Culprit) {
			return n, nil
		}
	case head[0] == statusType && size == statusSize:
		s := Status{
			Epoch: le.Uint64(b), Rank: signed(b[8:]), Turn: le.Uint64(b[12:]), Awaits: signed(b[20:]),
			Steps: le.Uint64(b[24:]), Idle: time.Duration(le.Uint64(b[32:])), Inside: b[40] != 0, Call: parseCall(b[41:]),
		}
		if s.Rank != Nobody && rankOrNobody(s.Rank) && rankOrNobody(s.Awaits) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("%w of type %d", ErrMalformed, head[0])
}

func signed(b []byte) int { return int(int32(le.Uint32(b))) }

func rankOrNobody(rank int) bool { return rank >= Nobody && rank < MaxWorld }
