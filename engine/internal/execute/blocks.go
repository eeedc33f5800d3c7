package execute

import (
	"encoding/binary"
	"fmt"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

const (
	// A block is short if it has at most maxShort bytes, and one like it from every rank would fit in shortRoom.
	maxShort  = 128 << 10
	shortRoom = 4 << 20
	// Each block of a result starts on a multiple of blockAlignment, so that arrays inside it can be used in place.
	blockAlignment = 64
	// entrySize is the size of a rank's entry in the index of a result: the offset and the length of its block.
	entrySize = 16
)

// blocks gathers one block of any length from each rank, in two phases. In the first, every rank learns every prefix,
// and a short block travels right after its own. That takes bounded memory, whatever a peer claims. The long blocks
// then go straight into a result of the right size.
type blocks struct {
	scratch   []byte
	longFrom  int // the length from which a block is long
	maxGather int64

	memory  []byte // room for an index, then prefixes and short blocks in order of arrival
	inOut   bool   // memory is the caller's, and not scratch
	ends    []int  // where the index ends, then where each arrival ends in memory
	offsets []int  // by rank: where its short block is in memory, or 0 before its prefix has come
	lengths []int  // by rank
	starts  []int  // by rank: where its block is among the long ones
}

func newBlocks(scratch []byte, world int, maxGather int64) blocks {
	return blocks{
		scratch: scratch, longFrom: min(maxShort, shortRoom/world) + 1, maxGather: maxGather,
		offsets: make([]int, world), lengths: make([]int, world),
	}
}

func (b *blocks) begin(out []byte) {
	world := len(b.lengths)
	b.memory, b.inOut = b.scratch, len(out) >= world*(entrySize+wire.PrefixSize+b.longFrom)
	if b.inOut {
		b.memory = out
	}
	b.forget()
}

// forget drops the blocks so far.
func (b *blocks) forget() {
	b.ends = append(b.ends[:0], len(b.lengths)*entrySize)
	clear(b.offsets)
}

// run returns some consecutive arrivals.
func (b *blocks) run(first, count int) []byte { return b.memory[b.ends[first]:b.ends[first+count]] }

func (b *blocks) used() int { return b.ends[len(b.ends)-1] }

// carried is how many bytes of a block follow its prefix.
func (b *blocks) carried(length int) int {
	if length >= b.longFrom {
		return 0
	}
	return length
}

func (b *blocks) record(prefix wire.Prefix) {
	offset := b.used() + wire.PrefixSize
	b.offsets[prefix.Rank], b.lengths[prefix.Rank] = offset, prefix.Length
	b.ends = append(b.ends, offset+b.carried(prefix.Length))
}

func (b *blocks) addOwn(rank int, own parts) {
	prefix := wire.Prefix{Rank: rank, Length: own.length()}
	prefix.Put(b.memory[b.used():])
	b.record(prefix)
	own.read(b.memory[b.offsets[rank]:b.used()], 0)
}

// room returns the memory for a frame of so many blocks.
func (b *blocks) room(length uint64, count int) ([]byte, error) {
	if length > uint64(count*(wire.PrefixSize+b.longFrom)) {
		return nil, frame.MalformedError(fmt.Sprintf("a frame of %d bytes, which is too long for its blocks", length))
	}
	return b.memory[b.used():][:length], nil
}

// add checks and records the blocks of a frame that has arrived in its room.
func (b *blocks) add(payload []byte, count int) error {
	for ; count > 0 && len(payload) >= wire.PrefixSize; count-- {
		prefix := wire.ReadPrefix(payload)
		size := wire.PrefixSize + b.carried(prefix.Length)
		if prefix.Rank >= len(b.offsets) || b.offsets[prefix.Rank] != 0 {
			return frame.MalformedError(fmt.Sprintf("a block of rank %d, which was not due", prefix.Rank))
		}
		if size > len(payload) {
			break
		}
		b.record(prefix)
		payload = payload[size:]
	}
	if count > 0 || len(payload) > 0 {
		return frame.MalformedError("blocks whose lengths do not add up to their frame's")
	}
	return nil
}

// checkLimit gives the same answer on every rank.
func (b *blocks) checkLimit() (excess []wire.Fact) {
	total, longest := 0, 0
	for rank, length := range b.lengths {
		if total += length; length > b.lengths[longest] {
			longest = rank
		}
	}
	if int64(total) > b.maxGather {
		return failure.GatherTooLarge(total, b.maxGather, longest, b.lengths[longest])
	}
	return nil
}

func aligned(n int) int { return (n + blockAlignment - 1) &^ (blockAlignment - 1) }

// resultSize gives the sizes of a result's two halves: the index with the short blocks, and the long blocks.
func (b *blocks) resultSize() (short, long int) {
	short = aligned(entrySize * len(b.lengths))
	for _, length := range b.lengths {
		if length < b.longFrom {
			short += aligned(length)
		} else {
			long += aligned(length)
		}
	}
	return short, long
}

func putEntry(result []byte, rank, offset, length int) {
	binary.NativeEndian.PutUint64(result[entrySize*rank:], uint64(offset))
	binary.NativeEndian.PutUint64(result[entrySize*rank+8:], uint64(length))
}

// leaveInOut makes a result of the short blocks where they lie.
func (b *blocks) leaveInOut() {
	for rank, offset := range b.offsets {
		putEntry(b.memory, rank, offset, b.lengths[rank])
	}
}

// place writes the first half of a result. It returns where each rank's part of the second half starts.
func (b *blocks) place(result []byte) (starts *[]int) {
	at := aligned(entrySize * len(b.lengths))
	enter := func(rank int) {
		putEntry(result, rank, at, b.lengths[rank])
		at += aligned(b.lengths[rank])
	}
	for rank, length := range b.lengths {
		if length < b.longFrom {
			copy(result[at:], b.memory[b.offsets[rank]:][:length])
			enter(rank)
		}
	}
	first := at
	b.starts = append(b.starts[:0], 0)
	for rank, length := range b.lengths {
		if length >= b.longFrom {
			enter(rank)
		}
		b.starts = append(b.starts, at-first)
	}
	return &b.starts
}

// placeBlocks follows the gather of prefixes and short blocks. It makes room for the result, and starts the schedule
// that brings the long blocks straight into it.
func (r *Runner) placeBlocks() {
	if excess := r.blocks.checkLimit(); excess != nil {
		r.halt(judge.OverLimit{Facts: excess})
		return
	}
	short, long := r.blocks.resultSize()
	if long == 0 && r.blocks.inOut {
		r.blocks.leaveInOut()
		return
	}
	size := short + long
	if r.plan.SendsOnly {
		size = short
	}
	result, ok := r.allocate(size)
	if !ok {
		return
	}
	if starts := r.blocks.place(result); long > 0 {
		r.startSchedule(r.plan.LongBlocks, schedule.Call{Count: long, Size: 1, Root: r.plan.Sizes.Root, Starts: starts}, nil, result[short:size])
	}
}

// BlockOf returns a rank's block from the result of a gather.
func BlockOf(result []byte, rank int) []byte {
	offset := binary.NativeEndian.Uint64(result[entrySize*rank:])
	end := offset + binary.NativeEndian.Uint64(result[entrySize*rank+8:])
	return result[offset:end:end]
}
