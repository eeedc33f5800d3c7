package engine

import "unsafe"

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
	return typed(c, Call{Kind: KindAllreduce, Op: op}, data, data)
}

// Reduce gives the root's data the bits that [Allreduce] would. The other ranks' data stays as it is.
func Reduce[T Element](c *TCPCollective, data []T, op Op, root int) error {
	return typed(c, Call{Kind: KindReduce, Op: op, Root: root}, data, data)
}

// ReduceScatter reduces data, and gives rank r block r in out. The first len(data) % WorldSize blocks are one longer.
func ReduceScatter[T Element](c *TCPCollective, data, out []T, op Op) error {
	return typed(c, Call{Kind: KindReduceScatter, Op: op}, data, out)
}

// Broadcast copies the root's data over the others'.
func Broadcast[T Element](c *TCPCollective, data []T, root int) error {
	return typed(c, Call{Kind: KindBroadcast, Root: root}, data, data)
}

// Allgather fills out with each rank's data, in rank order.
func Allgather[T Element](c *TCPCollective, data, out []T) error {
	return typed(c, Call{Kind: KindAllgather}, data, out)
}

// Gather fills the root's out with each rank's data, in rank order. The others may pass nil for out.
func Gather[T Element](c *TCPCollective, data, out []T, root int) error {
	return typed(c, Call{Kind: KindGather, Root: root}, data, out)
}

// Scatter gives rank r block r of the root's data, in out. The others may pass nil for data.
func Scatter[T Element](c *TCPCollective, data, out []T, root int) error {
	return typed(c, Call{Kind: KindScatter, Root: root}, data, out)
}

// Alltoall cuts data into equal blocks, and sends block r to rank r. It fills out with what each rank sent here.
func Alltoall[T Element](c *TCPCollective, data, out []T) error {
	return typed(c, Call{Kind: KindAlltoall}, data, out)
}

// Alltoallv sends blocks[r], of any length, to rank r. It passes what each rank sent here to visit, in rank order. As in
// [Collective.AllgatherBytes], a block is valid only until visit returns.
func Alltoallv[T Element](c *TCPCollective, blocks [][]T, visit func(rank int, block []T)) error {
	var result gathered
	defer result.free()
	call := Call{Kind: KindAlltoallv, DType: dtypeOf[T](), Shape: []int{}, Allocate: result.allocate}
	for _, block := range blocks {
		call.Parts, call.Counts = append(call.Parts, asBytes(block)), append(call.Counts, len(asBytes(block)))
	}
	if err := c.do(&call); err != nil {
		return err
	}
	for rank := range c.WorldSize() {
		visit(rank, cast[T](result.block(rank)))
	}
	return nil
}

// Barrier returns once all ranks have called it.
func (c *TCPCollective) Barrier() error { return c.do(&Call{Kind: KindBarrier}) }

func typed[T Element](c *TCPCollective, call Call, in, out []T) error {
	call.DType, call.In, call.Out = dtypeOf[T](), asBytes(in), asBytes(out)
	return c.do(&call)
}

func asBytes[T Element](data []T) []byte { return cast[byte](data) }

func cast[To, From Element](data []From) []To {
	var from From
	var to To
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

func dtypeOf[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *float64:
		return Float64
	case *int8:
		return Int8
	case *int16:
		return Int16
	case *int32:
		return Int32
	case *int64:
		return Int64
	case *uint8:
		return Uint8
	case *uint16:
		return Uint16
	case *uint32:
		return Uint32
	case *uint64:
		return Uint64
	case *complex64:
		return Complex64
	case *complex128:
		return Complex128
	default:
		return Bool
	}
}
