package call

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"
	"unsafe"

	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// maxStride is well within any slice of a schedule.
const maxStride = 128 << 10

// Arguments are a collective over untyped memory, as one rank asks for it.
type Arguments struct {
	Kind    wire.Kind
	Op      reduce.Op
	DType   reduce.DType
	In, Out []byte
	Shape   []int  // which the ranks must agree on; nil for a flat buffer
	Layout  uint64 // likewise: it tells Opaque types apart
	Root    int
	// Counts has the elements in each rank's block of an allgather or a reduce-scatter, or is nil for even blocks. Where
	// each rank is sent a block of any length, it has their bytes.
	Counts []int
	// Fold, if set, stands in for Op in a reduce-scatter of Opaque bytes. It gets parts of a block that start a
	// multiple of Stride bytes into it.
	Fold   func(sum, addend []byte)
	Stride int
	// Parts, if set, stand in for In in a call of blocks of any lengths. This rank's block is one part after another.
	Parts [][]byte
	// Allocate gives the memory for the result of a call of blocks of any lengths. It is called once, on any goroutine,
	// unless the result is left in Out; that takes short blocks, and an Out of 5 MiB. The result opens with two native
	// uint64 for each rank: the offset of its block, and the length. Offsets into allocated memory are multiples of 64.
	// The root of a BroadcastObject must not read its own block. An Alltoallv may do without, if its result fits in Out;
	// its Shape, that of one row, is then ignored.
	Allocate func(size int) ([]byte, error)
	// Members are the arrays of a call on many. They must not overlap.
	Members []Member
	// Timeout, if positive, stands in for the group's in this call.
	Timeout time.Duration
}

// Plan is a call that has been checked. Of the caller's memory it refers to the data alone, not to shapes or counts.
type Plan struct {
	Description wire.Call // which all ranks must share
	Schedule    schedule.Algorithm
	Sizes       schedule.Call
	In, Out     []byte
	Kernel      reduce.Kernel
	Timeout     time.Duration // or 0 for the group's
	Staged      bool          // this rank gets no result, and needs the runner's memory to work in
	Members     *Members      // not nil in a call on many arrays

	// The rest is for a call of blocks of any lengths.
	LongBlocks schedule.Algorithm
	Shuffle    schedule.Pattern
	Lengths    []int    // of the blocks that this rank sends in a shuffle
	Parts      [][]byte // of this rank's blocks
	Allocate   func(size int) ([]byte, error)
	SendsOnly  bool // this rank is the root of a broadcast, and needs no room for its own long block
	onlyPart   [1][]byte
}

// Make checks the arguments of call number so-and-so, and fills in the plan, which must be empty.
func (p *Plan) Make(a *Arguments, number uint64, rank, world int) error {
	r := rowOf(a.Kind)
	if r == nil {
		return fmt.Errorf("unknown collective %d", a.Kind)
	}
	p.Description.Number, p.Description.Kind, p.Schedule, p.Sizes.Size = number, a.Kind, r.schedule, 1
	p.Timeout = max(a.Timeout, 0)
	if r.rooted {
		if a.Root < 0 || a.Root >= world {
			return fmt.Errorf("root must be between 0 and %d, not %d", world-1, a.Root)
		}
		p.Description.Root, p.Sizes.Root = uint32(a.Root), a.Root
	}
	switch {
	case r.longBlocks != nil:
		return p.takeParts(r, a, rank)
	case r.shuffle != 0:
		return p.takeShuffled(r, a, rank, world)
	case r.many:
		return p.takeMembers(r, a)
	}
	if r.reduces {
		if err := p.chooseKernel(a, world); err != nil {
			return err
		}
	}
	if r.in == 0 {
		return nil
	}
	return p.takeBuffers(r, a, rank, world)
}

func (p *Plan) takeParts(r *row, a *Arguments, rank int) error {
	if a.Allocate == nil {
		return fmt.Errorf("%s needs Allocate", r.name)
	}
	p.LongBlocks, p.Allocate, p.Out = r.longBlocks, a.Allocate, a.Out
	if p.SendsOnly = r.rooted && a.Root == rank; p.SendsOnly || !r.rooted {
		if p.Parts = a.Parts; p.Parts == nil {
			p.onlyPart[0], p.Parts = a.In, p.onlyPart[:]
		}
	}
	return nil
}

func (p *Plan) takeShuffled(r *row, a *Arguments, rank, world int) error {
	if p.Shuffle, p.Allocate, p.Parts, p.Lengths = r.shuffle, a.Allocate, a.Parts, slices.Clone(a.Counts); p.Parts == nil {
		p.onlyPart[0], p.Parts = a.In, p.onlyPart[:]
	}
	shape := a.Shape
	if out := a.Out; a.Allocate == nil {
		shape, p.Allocate = nil, func(size int) ([]byte, error) {
			if size > len(out) {
				return nil, fmt.Errorf("the other ranks send more than the %d bytes that it expects", len(out))
			}
			return out, nil
		}
	}
	if a.Kind == Alltoallv {
		p.Description.DType, p.Description.Count, p.Description.Digest = a.DType, 1, Digest(0, shape, a.Layout)
		for _, length := range shape {
			p.Description.Count *= uint64(length)
		}
	}
	left := 0
	for _, part := range p.Parts {
		left += len(part)
	}
	for _, length := range p.Lengths {
		if left -= length; length < 0 || left < 0 {
			return errors.New("the counts are negative, or add up to more than the input")
		}
	}
	if blocks := r.shuffle.BlocksFrom(rank, a.Root, world); len(p.Lengths) != blocks || left != 0 {
		return fmt.Errorf("on this rank, %s needs %d counts that add up to the input", r.name, blocks)
	}
	return nil
}

func (p *Plan) chooseKernel(a *Arguments, world int) error {
	p.Description.Op = a.Op
	if a.Fold == nil {
		var defined bool
		if p.Kernel, defined = reduce.ForRanks(a.DType, a.Op, world); !defined {
			return fmt.Errorf("cannot reduce %s with %s", a.DType, a.Op)
		}
		p.Sizes.Widens = p.Kernel.Widens()
		return nil
	}
	if a.Kind != ReduceScatter || a.DType != reduce.Opaque || a.Stride < 1 || a.Stride > maxStride {
		return fmt.Errorf("a Fold is for a reduce-scatter of Opaque bytes, with a stride of 1 to %d", maxStride)
	}
	p.Description.Digest = p.Description.Digest.Mix(a.Stride)
	if p.Kernel, p.Sizes.Stride = reduce.Foreign(a.Fold), a.Stride; world == 1 {
		p.Kernel = reduce.Identity(reduce.Uint8)
	}
	return nil
}

func (p *Plan) takeBuffers(r *row, a *Arguments, rank, world int) error {
	d, size := &p.Description, a.DType.Size()
	if size == 0 {
		return fmt.Errorf("unknown %s", a.DType)
	}
	described := a.In
	if r.in == wholeOnRoot {
		described = a.Out
	}
	count := len(described) >> bits.TrailingZeros(uint(size))
	d.DType, d.Count = a.DType, uint64(count)
	d.Digest = Digest(d.Digest, a.Shape, a.Layout)
	block := count
	switch {
	case a.Counts != nil:
		starts, err := startsOf(r, a.Counts, world)
		if err != nil {
			return err
		}
		count, block, p.Sizes.Starts = starts[world], a.Counts[rank], &starts
		d.Count, d.Digest = uint64(count), d.Digest.Mix(a.Counts...)
	case r.in == ownBlock || r.in == wholeOnRoot:
		count *= world
	case r.in == evenBlocks && count%world != 0:
		return fmt.Errorf("%d elements cannot be cut into %d equal parts", count, world)
	case r.out == ownBlock:
		block = (count + world - 1 - rank) / world
	}
	p.Sizes.Count, p.Sizes.Size, p.In, p.Out = count, size, a.In, a.Out
	switch p.Staged = a.Kind == Reduce && a.Root != rank; {
	case a.Root == rank:
	case r.in == wholeOnRoot:
		p.In = nil
	case r.out == wholeOnRoot:
		p.Out = nil
	}

	fits := func(buffer []byte, l length) bool {
		if l == ownBlock {
			return len(buffer) == block*size
		}
		if l == wholeOnRoot && a.Root != rank {
			return true // it is ignored
		}
		return len(buffer) == count*size || l == wholeUnlessRoot && a.Root == rank && len(buffer) == 0
	}
	if !fits(a.In, r.in) || !fits(a.Out, r.out) {
		return fmt.Errorf("an input of %d bytes and an output of %d do not fit %s", len(a.In), len(a.Out), Format(*d))
	}
	if inPlace := unsafe.SliceData(a.In) == unsafe.SliceData(a.Out) && r.inPlace; !inPlace && Overlap(p.In, p.Out) {
		return errors.New("the input and the output overlap")
	}
	return nil
}

// Digest adds an array's shape and layout to a digest.
func Digest(d wire.Digest, shape []int, layout uint64) wire.Digest {
	if shape != nil {
		d ^= wire.ShapeDigest(shape)
	}
	if layout != 0 {
		d = d.Mix(int(layout))
	}
	return d
}

// Overlap reports whether two buffers have a byte in common.
func Overlap(a, b []byte) bool {
	x, y := uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return max(x, y) < min(x+uintptr(len(a)), y+uintptr(len(b)))
}

// startsOf returns the first element of each rank's block, and then the number of elements.
func startsOf(r *row, counts []int, world int) ([]int, error) {
	if len(counts) != world || !r.counted {
		return nil, fmt.Errorf("counts must have one entry for each of the %d ranks of an allgather or a reduce-scatter", world)
	}
	starts := make([]int, world+1)
	for rank, count := range counts {
		if count < 0 || count > wire.MaxBlock {
			return nil, fmt.Errorf("a count of %d is out of range", count)
		}
		starts[rank+1] = starts[rank] + count
	}
	return starts, nil
}
