package execute

import (
	"fmt"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/schedule"
)

// Memory is what a runner works in. It is one mapping, which costs nothing until it is touched.
type Memory struct {
	whole            []byte
	bounce           []byte // takes a frame that is folded after it has arrived
	joined           []byte // holds a frame that is sent from several parts
	scratch          []byte // the schedule's
	staged           []byte // stands in for a caller's buffer
	packed, unpacked []byte // for a frame that goes out, and one that comes in
}

// MapMemory gets memory outside Go's heap, where a shortage is an error and not a crash. unix.Munmap frees it.
func MapMemory(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// MapScratch gets the memory for one runner.
func MapScratch() (Memory, error) {
	const slice = schedule.MaxSlice
	left, err := MapMemory(2*slice + 2*frame.MaxPacked + schedule.MaxScratch + schedule.MaxStaged)
	if err != nil {
		return Memory{}, fmt.Errorf("mapping scratch memory: %w", err)
	}
	m := Memory{whole: left}
	take := func(size int) (part []byte) {
		part, left = left[:size], left[size:]
		return part
	}
	m.bounce, m.joined, m.scratch, m.staged = take(slice), take(slice), take(schedule.MaxScratch), take(schedule.MaxStaged)
	m.packed, m.unpacked = take(frame.MaxPacked), take(frame.MaxPacked)
	return m, nil
}

// Free gives the memory back.
func (m Memory) Free() { _ = unix.Munmap(m.whole) }
