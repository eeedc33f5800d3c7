// Package wire encodes and decodes what ranks send each other: frame headers, the handshake and control messages.
// It does no I/O of its own. docs/protocol.md gives the layouts.
package wire

import (
	"encoding/binary"

	"silvic-net/engine/internal/reduce"
)

var le = binary.LittleEndian

// MaxWorld is the largest number of ranks in a group.
const MaxWorld = 1024

// Kind is a collective. Package call lists them.
type Kind uint8

// Call describes a whole call. Ranks agree on a call if and only if their descriptions are equal.
type Call struct {
	Number uint64 // from 1; set-up's own exchanges are 0
	Kind   Kind
	Op     reduce.Op
	DType  reduce.DType
	Root   uint32
	Count  uint64 // elements
	Digest Digest
}

// Sizes on the wire.
const (
	CallSize = 32
	// HeaderSize includes padding to a cache line. That aligns payloads in shared memory. It also doubles the speed
	// of TCP on AMD's Zen 3, whose copy in the kernel crawls if its destination lies under 32 bytes further into a
	// page than its source: large arrays start 16 bytes in, and the header starts the socket's page.
	HeaderSize = 64
	PrefixSize = 8
)

// Header opens every frame: the call, and then the length of the payload before and after packing.
type Header [HeaderSize]byte

func (c *Call) put(b []byte) {
	le.PutUint64(b, c.Number)
	b[8], b[9], b[10], b[11] = byte(c.Kind), byte(c.Op), byte(c.DType), 0
	le.PutUint32(b[12:], c.Root)
	le.PutUint64(b[16:], c.Count)
	le.PutUint64(b[24:], uint64(c.Digest))
}

func parseCall(b []byte) Call {
	return Call{
		Number: le.Uint64(b),
		Kind:   Kind(b[8]),
		Op:     reduce.Op(b[9]),
		DType:  reduce.DType(b[10]),
		Root:   le.Uint32(b[12:]),
		Count:  le.Uint64(b[16:]),
		Digest: Digest(le.Uint64(b[24:])),
	}
}

// SetCall writes the call.
func (h *Header) SetCall(c *Call) { c.put(h[:]) }

// Call reads the call.
func (h *Header) Call() Call { return parseCall(h[:]) }

// SetLength writes the payload's length.
func (h *Header) SetLength(n int) { le.PutUint64(h[CallSize:], uint64(n)) }

// Length reads the payload's length, which is unchecked.
func (h *Header) Length() uint64 { return le.Uint64(h[CallSize:]) }

// SameCall reports whether two frames belong to the same call.
func (h *Header) SameCall(other *Header) bool {
	return [CallSize]byte(h[:]) == [CallSize]byte(other[:])
}

const packedAt = CallSize + 8

// SetPacked writes the length of the payload after packing, or 0 if it is not packed.
func (h *Header) SetPacked(n int) { le.PutUint32(h[packedAt:], uint32(n)) }

// Packed reads that length, which is unchecked.
func (h *Header) Packed() int { return int(le.Uint32(h[packedAt:])) }

// Prefix opens each block in a frame of blocks.
type Prefix struct {
	Rank   int // whose block it is
	Length int
}

const lengthBits = 48

// MaxBlock is the longest block that a prefix can announce.
const MaxBlock = 1<<lengthBits - 1

// Put writes the prefix.
func (p Prefix) Put(b []byte) { le.PutUint64(b, uint64(p.Rank)<<lengthBits|uint64(p.Length)) }

// ReadPrefix reads a prefix, whose fields are unchecked but never negative.
func ReadPrefix(b []byte) Prefix {
	word := le.Uint64(b)
	return Prefix{Rank: int(word >> lengthBits), Length: int(word & MaxBlock)}
}
