package engine

import (
	"unsafe"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
)

// Number lists the most usual element types.
type Number interface {
	float32 | float64 | int32 | int64
}

// Element lists the element types of the typed functions.
type Element interface {
	Number | int8 | int16 | uint8 | uint16 | uint32 | uint64 | complex64 | complex128 | bool
}

// Allreduce reduces data over the ranks, in place.
func Allreduce[T Element](c *TCPCollective, data []T, op Op) error {
	return typed(c, call.Arguments{Kind: call.Allreduce, Op: reduce.Op(op)}, data, data)
}

// Reduce gives the root's data the bits that [Allreduce] would. The other ranks' data stays as it is.
func Reduce[T Element](c *TCPCollective, data []T, op Op, root int) error {
	return typed(c, call.Arguments{Kind: call.Reduce, Op: reduce.Op(op), Root: root}, data, data)
}

// ReduceScatter reduces data, and gives rank r block r in out. The first len(data) % WorldSize blocks are one longer.
func ReduceScatter[T Element](c *TCPCollective, data, out []T, op Op) error {
	return typed(c, call.Arguments{Kind: call.ReduceScatter, Op: reduce.Op(op)}, data, out)
}

// Broadcast copies the root's data over the others'.
func Broadcast[T Element](c *TCPCollective, data []T, root int) error {
	return typed(c, call.Arguments{Kind: call.Broadcast, Root: root}, data, data)
}

// Allgather fills out with each rank's data, in rank order.
func Allgather[T Element](c *TCPCollective, data, out []T) error {
	return typed(c, call.Arguments{Kind: call.Allgather}, data, out)
}

// Gather fills the root's out with each rank's data, in rank order. The others may pass nil for out.
func Gather[T Element](c *TCPCollective, data, out []T, root int) error {
	return typed(c, call.Arguments{Kind: call.Gather, Root: root}, data, out)
}

// Scatter gives rank r block r of the root's data, in out. The others may pass nil for data.
func Scatter[T Element](c *TCPCollective, data, out []T, root int) error {
	return typed(c, call.Arguments{Kind: call.Scatter, Root: root}, data, out)
}

// Alltoall cuts data into equal blocks, and sends block r to rank r. It fills out with what each rank sent here.
func Alltoall[T Element](c *TCPCollective, data, out []T) error {
	return typed(c, call.Arguments{Kind: call.Alltoall}, data, out)
}

// Alltoallv sends blocks[r], of any length, to rank r. It passes what each rank sent here to visit, in rank order. As in
// [Collective.AllgatherBytes], a block is valid only until visit returns.
func Alltoallv[T Element](c *TCPCollective, blocks [][]T, visit func(rank int, block []T)) error {
	var result gathered
	defer result.free()
	arguments := call.Arguments{Kind: call.Alltoallv, DType: dtypeOf[T](), Shape: []int{}, Allocate: result.allocate}
	for _, block := range blocks {
		arguments.Parts, arguments.Counts = append(arguments.Parts, asBytes(block)), append(arguments.Counts, len(asBytes(block)))
	}
	if err := c.do(&arguments); err != nil {
		return err
	}
	for rank := range c.WorldSize() {
		visit(rank, cast[T](result.block(rank)))
	}
	return nil
}

// Barrier returns once all ranks have called it.
func (c *TCPCollective) Barrier() error { return c.do(&call.Arguments{Kind: call.Barrier}) }

func typed[T Element](c *TCPCollective, arguments call.Arguments, in, out []T) error {
	arguments.DType, arguments.In, arguments.Out = dtypeOf[T](), asBytes(in), asBytes(out)
	return c.do(&arguments)
}

func asBytes[T Element](data []T) []byte { return cast[byte](data) }

func cast[To, From Element](data []From) []To {
	var from From
	var to To
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

func dtypeOf[T Element]() reduce.DType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return reduce.Float32
	case *float64:
		return reduce.Float64
	case *int8:
		return reduce.Int8
	case *int16:
		return reduce.Int16
	case *int32:
		return reduce.Int32
	case *int64:
		return reduce.Int64
	case *uint8:
		return reduce.Uint8
	case *uint16:
		return reduce.Uint16
	case *uint32:
		return reduce.Uint32
	case *uint64:
		return reduce.Uint64
	case *complex64:
		return reduce.Complex64
	case *complex128:
		return reduce.Complex128
	default:
		return reduce.Bool
	}
}
