package engine

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/execute"
)

// largestOnHeap is the largest result of a gather that is taken from Go's heap, which is quicker than a mapping.
const largestOnHeap = 64 << 10

// gathered is the result of a call of blocks of any lengths.
type gathered []byte

func (g *gathered) allocate(size int) (memory []byte, err error) {
	if size <= largestOnHeap {
		memory = make([]byte, size)
	} else {
		memory, err = execute.MapMemory(size)
	}
	*g = memory
	return memory, err
}

func (g *gathered) block(rank int) []byte { return execute.BlockOf(*g, rank) }

func (g *gathered) free() {
	if len(*g) > largestOnHeap {
		_ = unix.Munmap(*g)
	}
}

// gatherIntoOut is a call of blocks without [Call.Allocate]. Its result is copied to Out at the end.
type gatherIntoOut struct {
	result gathered
	out    []byte
	done   bool
}

func (g *gatherIntoOut) free() {
	if g != nil {
		g.result.free()
	}
}

func (c *TCPCollective) startIntoOut(arguments *call.Arguments) (Progress, error) {
	g := &gatherIntoOut{out: arguments.Out}
	arguments.Out, arguments.Allocate, arguments.EveryBlock = nil, g.result.allocate, true
	var err error
	g.done, err = c.member.Queue.Start(arguments)
	return c.copyOut(g, err)
}

func (c *TCPCollective) resumeIntoOut(g *gatherIntoOut, out []byte) (Progress, error) {
	if len(out) > len(g.out) {
		g.out = out
	}
	var err error
	if !g.done {
		g.done, err = c.member.Queue.Resume()
	} else if ended := c.ended.Load(); ended != nil {
		g.free()
		return Progress{}, ended
	}
	return c.copyOut(g, err)
}

// copyOut finishes the call if it can, in the layout that [KindAllgatherBytes] describes.
func (c *TCPCollective) copyOut(g *gatherIntoOut, err error) (Progress, error) {
	if err != nil {
		g.free()
		return Progress{}, c.public(err)
	}
	need, world := 0, c.WorldSize()
	for rank := 0; rank < world && g.done; rank++ {
		need += 8 + len(g.result.block(rank))
	}
	if !g.done || need > len(g.out) {
		c.intoOut.Store(g)
		return Progress{Need: need}, nil
	}
	out := g.out[:0]
	for i := range world {
		block := g.result.block((c.Rank() - i + world) % world)
		out = append(binary.LittleEndian.AppendUint64(out, uint64(len(block))), block...)
	}
	g.free()
	return Progress{Done: true}, nil
}
