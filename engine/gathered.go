package engine

import (
	"golang.org/x/sys/unix"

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
