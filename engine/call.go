package engine

import (
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

// Op is a reduction operator.
type Op uint8

// The operators. Max and Min propagate NaN, and order -0 below +0.
const (
	Sum    = Op(reduce.Sum)
	Max    = Op(reduce.Max)
	Min    = Op(reduce.Min)
	Prod   = Op(reduce.Prod)
	Mean   = Op(reduce.Mean)   // of floats: the sum, divided once
	BitAnd = Op(reduce.BitAnd) // of integers and bools, like the next two
	BitOr  = Op(reduce.BitOr)
	BitXor = Op(reduce.BitXor)
)

// Reduces reports whether the operator is defined for a type.
func (op Op) Reduces(dtype DType) bool {
	_, ok := reduce.Lookup(reduce.DType(dtype), reduce.Op(op))
	return ok
}

// DType is the element type of a [Call].
type DType uint8

// The element types.
const (
	Opaque     = DType(reduce.Opaque) // bytes of a type that is only moved
	Bool       = DType(reduce.Bool)
	Int8       = DType(reduce.Int8)
	Int16      = DType(reduce.Int16)
	Uint8      = DType(reduce.Uint8)
	Uint16     = DType(reduce.Uint16)
	Uint32     = DType(reduce.Uint32)
	Uint64     = DType(reduce.Uint64)
	Float16    = DType(reduce.Float16)
	BFloat16   = DType(reduce.BFloat16)
	Float32    = DType(reduce.Float32)
	Float64    = DType(reduce.Float64)
	Int32      = DType(reduce.Int32)
	Int64      = DType(reduce.Int64)
	Complex64  = DType(reduce.Complex64) // with Sum and Mean alone, like Complex128
	Complex128 = DType(reduce.Complex128)
)

// Kind is the collective of a [Call].
type Kind uint8

// The collectives.
const (
	// KindAllreduce reduces In into Out, which may be the same memory.
	KindAllreduce = Kind(call.Allreduce)
	// KindAllgatherBytes fills Out with each rank's In, each after its length as a little-endian uint64: first this
	// rank's own, then the previous rank's, and so on backwards round the ring.
	KindAllgatherBytes = Kind(call.AllgatherBytes)
	// KindBroadcast copies the root's In to the others' Out. The root's Out may be empty.
	KindBroadcast = Kind(call.Broadcast)
	// KindBarrier returns once all ranks have called it.
	KindBarrier = Kind(call.Barrier)
	// KindAllgather fills Out with each rank's In, in rank order.
	KindAllgather = Kind(call.Allgather)
	// KindReduceScatter reduces In, and gives rank r block r, folded from rank r+1 round to r.
	KindReduceScatter = Kind(call.ReduceScatter)
	// KindAllgatherObject is KindAllgatherBytes under another name, so that ranks which mix them up fail.
	KindAllgatherObject = Kind(call.AllgatherObject)
	// KindBroadcastObject is the same again, with a root.
	KindBroadcastObject = Kind(call.BroadcastObject)
	// KindReduce is KindAllreduce with a result on the root alone. The others' Out is ignored.
	KindReduce = Kind(call.Reduce)
	// KindGather is KindAllgather with a result on the root alone. The others' Out is ignored.
	KindGather = Kind(call.Gather)
	// KindScatter copies block r of the root's In to rank r's Out. The others' In is ignored, and Shape is that of Out.
	KindScatter = Kind(call.Scatter)
	// KindAlltoall copies block r of each rank's In to that rank's block of rank r's Out.
	KindAlltoall = Kind(call.Alltoall)
	// KindAlltoallv is the same for blocks of any lengths. Counts has their bytes, and Shape is that of one of their rows.
	// Without Allocate, the result must fit in Out, and Shape is ignored.
	KindAlltoallv = Kind(call.Alltoallv)
	// KindGatherObject is KindAlltoallv with one block from each rank, for the root.
	KindGatherObject = Kind(call.GatherObject)
	// KindScatterObject is KindAlltoallv with blocks from the root alone.
	KindScatterObject = Kind(call.ScatterObject)
	// KindAllreduceMany reduces each of Members in place, to the bits that KindAllreduce would give it.
	KindAllreduceMany = Kind(call.AllreduceMany)
	// KindBroadcastMany copies the root's Members over the others'.
	KindBroadcastMany = Kind(call.BroadcastMany)
)

// Call describes a collective over untyped memory. It is for language bindings: see [TCPCollective.Start].
type Call struct {
	Kind    Kind
	Op      Op
	DType   DType
	In, Out []byte
	Shape   []int  // which the ranks must agree on; nil for a flat buffer
	Layout  uint64 // likewise: it tells Opaque types apart
	Root    int
	Counts  []int // the elements in each rank's block of an allgather or a reduce-scatter; nil for even blocks
	// Fold, if set, stands in for Op in a reduce-scatter of Opaque bytes. It gets parts of a block that start a
	// multiple of Stride bytes into it.
	Fold   func(sum, addend []byte)
	Stride int
	// Parts, if set, stand in for In in a call of blocks of any lengths. This rank's block is one part after another.
	Parts [][]byte
	// Allocate, if set, gives the memory for the result of a call of blocks of any lengths. It is called once, on any
	// goroutine, unless the result is left in Out; that takes short blocks, and an Out of 5 MiB. The result opens with
	// two native uint64 for each rank: the offset of its block, and the length. Offsets into allocated memory are
	// multiples of 64. The root of a KindBroadcastObject must not read its own block.
	Allocate func(size int) ([]byte, error)
	// Members are the arrays of a call on many. They must not overlap.
	Members []Member
	// Timeout, if positive, stands in for the group's in this call.
	Timeout time.Duration
}

// Member is one array of a call on many.
type Member struct {
	DType DType
	Data  []byte
}

// copyTo assigns field by field, since to build a whole struct and copy it shows in the time of a small call.
func (c *Call) copyTo(a *call.Arguments) {
	a.Kind, a.Op, a.DType, a.In, a.Out = wire.Kind(c.Kind), reduce.Op(c.Op), reduce.DType(c.DType), c.In, c.Out
	a.Shape, a.Layout, a.Root, a.Counts = c.Shape, c.Layout, c.Root, c.Counts
	a.Fold, a.Stride, a.Parts, a.Allocate = c.Fold, c.Stride, c.Parts, c.Allocate
	a.Timeout = c.Timeout
	for _, m := range c.Members {
		a.Members = append(a.Members, call.Member{DType: reduce.DType(m.DType), Data: m.Data})
	}
}

// Progress is the state of a call that has not failed.
type Progress struct {
	Done bool
	Need int // if not 0, the size of the larger Out that a KindAllgatherBytes needs before it can go on
}
