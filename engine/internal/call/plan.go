package call

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// maxStride is well within any slice of a schedule.
const maxStride = 128 << 10

// Arguments are a call as one rank makes it. engine.Call documents the fields.
type Arguments struct {
	Kind     wire.Kind
	Op       reduce.Op
	DType    reduce.DType
	In, Out  []byte
	Shape    []int
	Layout   uint64
	Root     int
	Counts   []int
	Fold     func(sum, addend []byte)
	Stride   int
	Parts    [][]byte
	Allocate func(size int) ([]byte, error)

	// EveryBlock gathers all ranks' blocks, even in a call that has a root.
	EveryBlock bool
}

// Plan is a call that has been checked. Of the caller's memory it refers to the data alone, not to shapes or counts.
type Plan struct {
	Description wire.Call // which all ranks must share
	Schedule    schedule.Algorithm
	Sizes       schedule.Call
	In, Out     []byte
	Kernel      reduce.Kernel

	// The rest is for a call of blocks of any lengths.
	LongBlocks schedule.Algorithm
	Parts      [][]byte // of this rank's block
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
	if r.rooted {
		if a.Root < 0 || a.Root >= world {
			return fmt.Errorf("root must be between 0 and %d, not %d", world-1, a.Root)
		}
		p.Description.Root, p.Sizes.Root = uint32(a.Root), a.Root
	}
	if r.longBlocks != nil {
		return p.takeParts(r, a, rank)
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
	if a.EveryBlock {
		p.LongBlocks = schedule.Allgather
	} else {
		p.SendsOnly = r.rooted && a.Root == rank
	}
	if a.EveryBlock || !r.rooted || a.Root == rank {
		if p.Parts = a.Parts; p.Parts == nil {
			p.onlyPart[0], p.Parts = a.In, p.onlyPart[:]
		}
	}
	return nil
}

func (p *Plan) chooseKernel(a *Arguments, world int) error {
	p.Description.Op = a.Op
	dtype, defined := a.DType, false
	if a.Fold != nil {
		if a.Kind != ReduceScatter || a.DType != reduce.Opaque || a.Stride < 1 || a.Stride > maxStride {
			return fmt.Errorf("a Fold is for a reduce-scatter of Opaque bytes, with a stride of 1 to %d", maxStride)
		}
		p.Description.Digest = p.Description.Digest.Mix(a.Stride)
		p.Kernel, p.Sizes.Stride, dtype = reduce.Foreign(a.Fold), a.Stride, reduce.Uint8
	} else if p.Kernel, defined = reduce.Lookup(dtype, a.Op); !defined {
		return fmt.Errorf("cannot reduce %s with %s", dtype, a.Op)
	}
	if world == 1 {
		// The maximum of a value and itself leaves it as it is, but for a NaN's payload.
		p.Kernel, _ = reduce.Lookup(dtype, reduce.Max)
	}
	return nil
}

func (p *Plan) takeBuffers(r *row, a *Arguments, rank, world int) error {
	d, size := &p.Description, a.DType.Size()
	if size == 0 {
		return fmt.Errorf("unknown %s", a.DType)
	}
	count := len(a.In) >> bits.TrailingZeros(uint(size))
	d.DType, d.Count = a.DType, uint64(count)
	if a.Shape != nil {
		d.Digest ^= wire.ShapeDigest(a.Shape)
	}
	if a.Layout != 0 {
		d.Digest = d.Digest.Mix(int(a.Layout))
	}
	block := count
	switch {
	case a.Counts != nil:
		starts, err := startsOf(r, a.Counts, world)
		if err != nil {
			return err
		}
		count, block, p.Sizes.Starts = starts[world], a.Counts[rank], &starts
		d.Count, d.Digest = uint64(count), d.Digest.Mix(a.Counts...)
	case r.in == ownBlock:
		count *= world
	case r.out == ownBlock:
		block = (count + world - 1 - rank) / world
	}
	p.Sizes.Count, p.Sizes.Size, p.In, p.Out = count, size, a.In, a.Out

	fits := func(buffer []byte, l length) bool {
		if l == ownBlock {
			return len(buffer) == block*size
		}
		return len(buffer) == count*size || l == wholeUnlessRoot && a.Root == rank && len(buffer) == 0
	}
	if !fits(a.In, r.in) || !fits(a.Out, r.out) {
		return fmt.Errorf("an input of %d bytes and an output of %d do not fit %s", len(a.In), len(a.Out), Format(*d))
	}
	in, out := uintptr(unsafe.Pointer(unsafe.SliceData(a.In))), uintptr(unsafe.Pointer(unsafe.SliceData(a.Out)))
	inPlace := in == out && !r.hasCounts()
	if !inPlace && max(in, out) < min(in+uintptr(len(a.In)), out+uintptr(len(a.Out))) {
		return errors.New("the input and the output overlap")
	}
	return nil
}

func (r *row) hasCounts() bool { return r.in == ownBlock || r.out == ownBlock }

// startsOf returns the first element of each rank's block, and then the number of elements.
func startsOf(r *row, counts []int, world int) ([]int, error) {
	if len(counts) != world || !r.hasCounts() {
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
