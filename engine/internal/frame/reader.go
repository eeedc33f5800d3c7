package frame

import (
	"fmt"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/pack"
	"silvic-net/engine/internal/wire"
)

// OtherCallError is the error for a frame of another call.
type OtherCallError struct{ Call wire.Call }

func (e *OtherCallError) Error() string { return fmt.Sprintf("a frame of call %d", e.Call.Number) }

// MalformedError describes a frame that no rank in the same call would send.
type MalformedError string

func (e MalformedError) Error() string { return string(e) }

// AnyLength stands for the length of a payload that only its header tells.
const AnyLength = -1

// Reader receives frames. It checks each header as soon as it is whole.
type Reader struct {
	Buffer  []byte // of MaxPacked bytes, for a packed payload
	AnyCall bool   // takes frames of every call, where there is no Begin

	expected, header wire.Header
	at               int // bytes of the current frame that have come, header included
	packed           int // the length of the packed payload, or 0
	done             bool
}

// Begin sets the call that the next frames must belong to.
func (r *Reader) Begin(call *wire.Call) { r.expected.SetCall(call) }

// Started reports whether any of a frame has come.
func (r *Reader) Started() bool { return r.at > 0 }

// HasHeader reports whether the header has come.
func (r *Reader) HasHeader() bool { return r.at >= wire.HeaderSize }

// Call is the call that the header describes.
func (r *Reader) Call() wire.Call { return r.header.Call() }

// Length is the length of the payload, as the header gives it.
func (r *Reader) Length() uint64 { return r.header.Length() }

// Offset is how much of the payload has come, as it travels.
func (r *Reader) Offset() int { return max(r.at-wire.HeaderSize, 0) }

// Done reports whether the whole frame has come, and passed its checks.
func (r *Reader) Done() bool { return r.done }

// Next moves on from a frame that is done.
func (r *Reader) Next() { r.at, r.packed, r.done = 0, 0, false }

// ReadHeader receives the header alone, of a frame whose payload has a known length or AnyLength.
func (r *Reader) ReadHeader(l link.Link, length int) (int, error) { return r.read(l, nil, length) }

// Read receives more of a frame that fills the payload.
func (r *Reader) Read(l link.Link, payload []byte) (int, error) {
	switch {
	case r.packed > 0:
		n, err := r.read(l, r.Buffer[:r.packed], len(payload))
		if r.done && pack.Unpack(payload, r.Buffer[:r.packed]) != nil {
			r.done, err = false, MalformedError("a payload that does not unpack")
		}
		return n, err
	case !r.HasHeader() && MayBePacked(l.Remote(), len(payload)):
		return r.ReadHeader(l, len(payload)) // to ask for more could take in part of the next frame
	default:
		return r.read(l, payload, len(payload))
	}
}

func (r *Reader) read(l link.Link, body []byte, length int) (int, error) {
	hadHeader := r.HasHeader()
	n, err := l.Move(remainder(&r.header, body, r.at))
	if r.at += n; n == 0 || !r.HasHeader() {
		return n, err
	}
	if !hadHeader {
		if err := r.checkHeader(l.Remote(), length); err != nil {
			return n, err
		}
	}
	r.done = uint64(r.Offset()) == r.Length() || r.packed > 0 && r.Offset() == r.packed
	return n, err
}

func (r *Reader) checkHeader(remote *link.Remote, length int) error {
	if remote != nil {
		r.packed = r.header.Packed()
	}
	switch {
	case !r.AnyCall && !r.header.SameCall(&r.expected):
		return &OtherCallError{r.header.Call()}
	case length != AnyLength && r.Length() != uint64(length):
		return MalformedError(fmt.Sprintf("a frame of %d bytes where %d were due", r.Length(), length))
	case r.packed > 0 && (uint64(r.packed) >= r.Length() || !MayBePacked(remote, int(r.Length()))):
		return MalformedError(fmt.Sprintf("a frame of %d bytes that is packed into %d", r.Length(), r.packed))
	}
	return nil
}

// Peek returns more of the payload where it lies in shared memory, cut between units. The header must have come.
func (r *Reader) Peek(l link.Lender, unit int) ([]byte, error) {
	return l.Peek(int(r.Length())-r.Offset(), unit)
}

// Discard gives back bytes that Peek returned.
func (r *Reader) Discard(l link.Lender, n int) {
	l.Discard(n)
	r.at += n
	r.done = uint64(r.Offset()) == r.Length()
}
