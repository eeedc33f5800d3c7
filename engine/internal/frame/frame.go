// Package frame writes and reads the frames of a call, one at a time, over links that never block.
//
// Each method moves what it can and returns the number of bytes, which is 0 if the link would block. The caller
// repeats it, with the same link and payload, until the frame is done.
package frame

import (
	"fmt"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// remainder is what is left of a frame after its first bytes.
func remainder(header *wire.Header, payload []byte, at int) (head, body []byte) {
	return header[min(at, wire.HeaderSize):], payload[max(at-wire.HeaderSize, 0):]
}

// Writer sends frames.
type Writer struct {
	header wire.Header
	at     int // bytes of the current frame that have gone, header included
}

// Begin sets the call that the next frames belong to.
func (w *Writer) Begin(call *wire.Call) { w.header.SetCall(call) }

// Started reports whether a frame has gone in part.
func (w *Writer) Started() bool { return w.at > 0 }

// Write sends more of a frame. Once it is done, the next Write starts another.
func (w *Writer) Write(l link.Link, payload []byte) (n int, done bool, err error) {
	w.header.SetLength(len(payload))
	n, err = l.Move(remainder(&w.header, payload, w.at))
	if w.at += n; w.at < wire.HeaderSize+len(payload) {
		return n, false, err
	}
	w.at = 0
	return n, true, err
}

// OtherCallError is the error for a frame of another call.
type OtherCallError struct{ Call wire.Call }

func (e *OtherCallError) Error() string { return fmt.Sprintf("a frame of call %d", e.Call.Number) }

// MalformedError describes a frame that no rank in the same call would send.
type MalformedError string

func (e MalformedError) Error() string { return string(e) }

// AnyLength stands for the length of a payload that only its header tells.
const AnyLength = -1

// Reader receives frames, and checks each header as soon as it is whole.
type Reader struct {
	expected, header wire.Header
	at               int // bytes of the current frame that have come, header included
}

// Begin sets the call that the next frames must belong to.
func (r *Reader) Begin(call *wire.Call) { r.expected.SetCall(call) }

// Started reports whether any of a frame has come.
func (r *Reader) Started() bool { return r.at > 0 }

// HasHeader reports whether the header has come.
func (r *Reader) HasHeader() bool { return r.at >= wire.HeaderSize }

// Length is the length of the payload, as the header gives it.
func (r *Reader) Length() uint64 { return r.header.Length() }

// Offset is how much of the payload has come.
func (r *Reader) Offset() int { return max(r.at-wire.HeaderSize, 0) }

// Done reports whether the whole frame has come.
func (r *Reader) Done() bool { return r.HasHeader() && uint64(r.Offset()) == r.Length() }

// Next moves on from a frame that is done.
func (r *Reader) Next() { r.at = 0 }

// ReadHeader receives the header alone, of a frame whose payload has a known length or AnyLength.
func (r *Reader) ReadHeader(l link.Link, length int) (int, error) { return r.read(l, nil, length) }

// Read receives more of a frame that fills the payload.
func (r *Reader) Read(l link.Link, payload []byte) (int, error) {
	return r.read(l, payload, len(payload))
}

func (r *Reader) read(l link.Link, payload []byte, length int) (int, error) {
	hadHeader := r.HasHeader()
	n, err := l.Move(remainder(&r.header, payload, r.at))
	switch r.at += n; {
	case hadHeader || !r.HasHeader():
	case !r.header.SameCall(&r.expected):
		err = &OtherCallError{r.header.Call()}
	case length != AnyLength && r.Length() != uint64(length):
		err = MalformedError(fmt.Sprintf("a frame of %d bytes where %d were due", r.Length(), length))
	}
	return n, err
}

// Peek returns more of the payload where it lies in shared memory, cut between units. The header must have come.
func (r *Reader) Peek(l link.Lender, unit int) ([]byte, error) {
	return l.Peek(int(r.Length())-r.Offset(), unit)
}

// Discard gives back bytes that Peek returned.
func (r *Reader) Discard(l link.Lender, n int) {
	l.Discard(n)
	r.at += n
}
