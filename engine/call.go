package engine

import (
	"unsafe"

	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

// Op is a reduction operator.
type Op uint8

// The operators. Max and Min propagate NaN, and order -0 below +0.
const (
	Sum = Op(reduce.Sum)
	Max = Op(reduce.Max)
	Min = Op(reduce.Min)
)

// DType is the element type of a [Call].
type DType uint8

// The element types.
const (
	Float32 = DType(reduce.Float32)
	Float64 = DType(reduce.Float64)
	Int32   = DType(reduce.Int32)
	Int64   = DType(reduce.Int64)
)

// Kind is the collective of a [Call].
type Kind uint8

// The collectives.
const (
	// KindAllreduce reduces In into Out, which may be the same memory.
	KindAllreduce = Kind(wire.Allreduce)
	// KindAllgatherBytes fills Out with each rank's In, each after its length as a little-endian uint64: first this
	// rank's own, then the previous rank's, and so on backwards round the ring.
	KindAllgatherBytes = Kind(wire.AllgatherBytes)
)

// Call describes a collective over untyped memory. It is for language bindings: see [TCPCollective.Start].
type Call struct {
	Kind    Kind
	Op      Op
	DType   DType
	In, Out []byte
	Shape   []int // which the ranks must agree on; nil for a flat buffer
}

// Progress is the state of a call that has not failed.
type Progress struct {
	Done bool
	Need int // if not 0, the size of the larger Out that a KindAllgatherBytes needs before it can go on
}

// describe checks a call, and fills in its description.
func (call *Call) describe(d *wire.Call) *Error {
	d.Kind = wire.Kind(call.Kind)
	switch call.Kind {
	case KindAllgatherBytes:
		return nil
	case KindAllreduce:
		d.Op, d.DType = reduce.Op(call.Op), reduce.DType(call.DType)
		if _, ok := reduce.Lookup(d.DType, d.Op); !ok {
			return usage("cannot reduce %s with %s", d.DType, d.Op)
		}
	default:
		return usage("unknown collective %d", call.Kind)
	}
	d.Count = uint64(len(call.In) / d.DType.Size())
	if call.Shape != nil {
		d.Digest = wire.ShapeDigest(call.Shape)
	}
	if len(call.In) != int(d.Count)*d.DType.Size() || len(call.Out) != len(call.In) {
		return usage("an input of %d bytes and an output of %d do not fit %s", len(call.In), len(call.Out), *d)
	}
	if in, out := address(call.In), address(call.Out); in != out && in < out+uintptr(len(call.Out)) && out < in+uintptr(len(call.In)) {
		return usage("the input and the output overlap, but are not the same")
	}
	return nil
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
