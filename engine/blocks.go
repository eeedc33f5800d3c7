package engine

import (
	"fmt"

	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// maxGuess bounds the room that is asked for on the guess that the blocks to come are like those so far.
const maxGuess = 256 << 20

// appendBlocks is a step of a gather of variable-length blocks, whose size only the frame's header tells.
func (x *executor) appendBlocks(s *schedule.Step) (moved, done bool) {
	if s.Peer == schedule.Local {
		own := x.buffers[schedule.In]
		room := x.reserve(uint64(wire.PrefixSize+len(own)), 1)
		if room == nil {
			return false, false
		}
		wire.PutPrefix(room, len(own))
		x.handled += copy(room[wire.PrefixSize:], own)
		x.blockEnds = append(x.blockEnds, len(room))
		return true, true
	}
	if x.receiveAt < wire.HeaderSize {
		return x.read(s.Peer, nil), false
	}
	if x.receiving.Length() < uint64(s.To.Length*wire.PrefixSize) {
		x.reject(s.Peer, "a frame too short for its blocks")
		return false, false
	}
	room := x.reserve(x.receiving.Length(), s.To.Length)
	if room == nil {
		return false, false
	}
	if moved, done = x.receive(s.Peer, room, len(room)); !done {
		return moved, false
	}
	end, valid := x.blockEnds[len(x.blockEnds)-1]+len(room), true
	for i := 0; i < s.To.Length && valid; i++ {
		_, room, valid = wire.SplitBlock(room)
		x.blockEnds = append(x.blockEnds, end-len(room))
	}
	if !valid || len(room) > 0 {
		x.reject(s.Peer, "blocks whose lengths do not add up to their frame's")
	}
	return true, !x.halted
}

// reserve returns the room for the next blocks, given their length with prefixes. It returns nil if they would pass
// the limit, or if the caller must first supply a larger buffer.
func (x *executor) reserve(length uint64, blocks int) []byte {
	held, used := len(x.blockEnds)-1, x.blockEnds[len(x.blockEnds)-1]
	gathered, coming := uint64(used-held*wire.PrefixSize), length-uint64(blocks*wire.PrefixSize)
	if coming > uint64(x.maxGather)-gathered {
		x.halt(wire.Failure, wire.Nobody, fmt.Sprintf("the gather would hold more than max_gather_bytes (%d): rank %d "+
			"has %d bytes and is offered %d more; send less, or raise the limit on all ranks",
			x.maxGather, x.topology.Rank, gathered, coming))
		return nil
	}
	end := used + int(length)
	if end > len(x.buffers[schedule.Out]) {
		toCome := x.topology.World - held - blocks
		x.need = end + min(min(end/(held+blocks), maxGuess)*toCome, max(end, maxGuess))
		return nil
	}
	return x.buffers[schedule.Out][used:end]
}

// grow moves the blocks gathered so far to a larger buffer.
func (x *executor) grow(out []byte) {
	if x.need > 0 && len(out) >= x.need {
		copy(out, x.buffers[schedule.Out][:x.blockEnds[len(x.blockEnds)-1]])
		x.buffers[schedule.Out], x.need = out, 0
	}
}
