package wire

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

// Nobody stands where a rank would, when there is none to name.
const Nobody = -1

// Message is what travels on a control connection.
type Message interface {
	// Encode lays the message out: its type, the length of its body, a checksum of those, the body, and a checksum.
	Encode() []byte
}

// Heartbeat tells a neighbour that this process is running.
type Heartbeat struct{}

// Goodbye tells a neighbour that this rank hangs up on purpose, and so has not died.
type Goodbye struct{}

// Sealed is another message, encrypted. No other kind travels on an encrypted connection.
type Sealed []byte

// Encode implements Message.
func (s Sealed) Encode() []byte { return message(sealedType, s) }

// Question asks a rank what it is doing.
type Question struct{ Rank int }

// Answer is what that rank says.
type Answer struct {
	Rank  int
	Facts []Fact
}

// Doubt asks a rank to dial another, whose neighbour cannot reach it.
type Doubt struct {
	Rank  int
	Asked uint8 // how many have been, with this one
}

// Encode implements Message.
func (d Doubt) Encode() []byte {
	return message(doubtType, append(le.AppendUint32(nil, uint32(d.Rank)), d.Asked))
}

// Vouch says that the host of a rank has answered such a dial.
type Vouch struct {
	Rank int
	Gone bool // the rank is no longer there
}

// Encode implements Message.
func (v Vouch) Encode() []byte {
	return message(vouchType, append(le.AppendUint32(nil, uint32(v.Rank)), flag(v.Gone)))
}

const (
	heartbeatType = iota + 1
	noticeType
	tallyType
	goodbyeType
	questionType
	answerType
	sealedType
	doubtType
	vouchType

	checksumSize = 4
	// The envelope has a checksum of its own, since a damaged length would swallow the heartbeats that follow.
	envelopeSize = 3 + checksumSize
	sealRoom     = 64 // for the envelope of a sealed message, and its seal
	maxBody      = 32 << 10
)

func message(messageType byte, body []byte) []byte {
	return seal(append(seal(le.AppendUint16([]byte{messageType}, uint16(len(body)))), body...))
}

func seal(message []byte) []byte { return le.AppendUint32(message, crc32.ChecksumIEEE(message)) }

// Encode implements Message.
func (Heartbeat) Encode() []byte {
	return message(heartbeatType, nil)
}

// Encode implements Message.
func (Goodbye) Encode() []byte {
	return message(goodbyeType, nil)
}

// Encode implements Message.
func (q Question) Encode() []byte {
	return message(questionType, le.AppendUint32(nil, uint32(q.Rank)))
}

// Encode implements Message.
func (a Answer) Encode() []byte {
	return message(answerType, appendFacts(le.AppendUint32(nil, uint32(a.Rank)), a.Facts))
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
	if size > maxBody+sealRoom || le.Uint32(head[3:]) != crc32.ChecksumIEEE(head[:3]) {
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
	case head[0] == sealedType:
		return Sealed(b), nil
	case size > maxBody:
	case head[0] == heartbeatType && size == 0:
		return Heartbeat{}, nil
	case head[0] == goodbyeType && size == 0:
		return Goodbye{}, nil
	case head[0] == noticeType:
		if n, ok := parseNotice(b); ok {
			return n, nil
		}
	case head[0] == questionType && size == 4 && le.Uint32(b) < MaxWorld:
		return Question{signed(b)}, nil
	case head[0] == doubtType && size == 5 && le.Uint32(b) < MaxWorld && b[4] < 255:
		return Doubt{signed(b), b[4]}, nil
	case head[0] == vouchType && size == 5 && le.Uint32(b) < MaxWorld && b[4] <= 1:
		return Vouch{signed(b), b[4] == 1}, nil
	case head[0] == answerType && size >= 4 && le.Uint32(b) < MaxWorld:
		if facts, ok := parseFacts(b[4:]); ok {
			return Answer{signed(b), facts}, nil
		}
	case head[0] == tallyType:
		if t, ok := parseTally(b); ok {
			return t, nil
		}
	}
	return nil, fmt.Errorf("%w of type %d", ErrMalformed, head[0])
}

func signed(b []byte) int { return int(int32(le.Uint32(b))) }

func rankOrNobody(rank int) bool { return rank >= Nobody && rank < MaxWorld }
