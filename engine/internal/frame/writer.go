// Package frame writes and reads the frames of a call, one at a time, over links that never block.
//
// Each method moves what it can and returns the number of bytes, which is 0 if the link would block. The caller
// repeats it, with the same link and payload, until the frame is done.
//
// The payload of a frame that leaves its host may be packed. The link then seals the frame.
package frame

import (
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/pack"
	"silvic-net/engine/internal/wire"
)

// MaxPacked is the longest payload that is packed, and so the size of a writer's or a reader's buffer.
const MaxPacked = 1 << 20

// remainder is what is left of a frame after its first bytes.
func remainder(header *wire.Header, body []byte, at int) (head, rest []byte) {
	return header[min(at, wire.HeaderSize):], body[max(at-wire.HeaderSize, 0):]
}

// MayBePacked reports whether a payload of some length may be packed on a link.
func MayBePacked(remote *link.Remote, length int) bool {
	return remote != nil && remote.Packs && pack.MinLength <= length && length <= MaxPacked
}

// Writer sends frames.
type Writer struct {
	Buffer    []byte // of MaxPacked bytes, for a packed payload
	WireBytes uint64 // of all payloads so far, after packing

	header  wire.Header
	started bool
	packed  int // the length of the packed payload, or 0
	at      int // bytes of the current frame that have gone, header included
}

// Begin sets the call that the next frames belong to.
func (w *Writer) Begin(call *wire.Call) { w.header.SetCall(call) }

// Started reports whether Write has been called for the current frame.
func (w *Writer) Started() bool { return w.started }

// Write sends more of a frame. Once it is done, the next Write starts another.
func (w *Writer) Write(l link.Link, payload []byte) (n int, done bool, err error) {
	if !w.started {
		w.started, w.packed = true, 0
		w.header.SetLength(len(payload))
		if MayBePacked(l.Remote(), len(payload)) {
			if n, ok := pack.Pack(w.Buffer, payload); ok {
				w.packed = n
			}
		}
		w.header.SetPacked(w.packed)
	}
	body := w.body(payload)
	n, err = l.Move(remainder(&w.header, body, w.at))
	if w.at += n; w.at < wire.HeaderSize+len(body) {
		return n, false, err
	}
	w.started, w.at, w.WireBytes = false, 0, w.WireBytes+uint64(len(body))
	return n, true, err
}

// body is the payload as it travels.
func (w *Writer) body(payload []byte) []byte {
	if w.packed > 0 {
		return w.Buffer[:w.packed]
	}
	return payload
}
