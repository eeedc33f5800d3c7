package engine

import (
	"math/bits"
	"unsafe"

	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// maxStride is well within any slice of a schedule.
const maxStride = 128 << 10

// describe checks a call as one rank makes it, and fills in the description that all ranks must share.
func (call *Call) describe(d *wire.Call, t *schedule.Topology) *Error {
	d.Kind = wire.Kind(call.Kind)
	if call.Kind == KindBroadcast || call.Kind == KindBroadcastObject {
		if call.Root < 0 || call.Root >= t.World {
			return usage("root must be between 0 and %d, not %d", t.World-1, call.Root)
		}
		d.Root = uint32(call.Root)
	}
	switch call.Kind {
	case KindBarrier, KindAllgatherBytes, KindAllgatherObject, KindBroadcastObject:
		return nil
	case KindBroadcast, KindAllgather:
		d.DType = reduce.DType(call.DType)
	case KindAllreduce, KindReduceScatter:
		d.Op, d.DType = reduce.Op(call.Op), reduce.DType(call.DType)
		if call.Fold != nil {
			if call.Kind != KindReduceScatter || call.DType != Opaque || call.Stride < 1 || call.Stride > maxStride {
				return usage("Fold is for a reduce-scatter of Opaque bytes, with a stride of 1 to %d", maxStride)
			}
			d.Digest = d.Digest.Mix(call.Stride)
		} else if !call.Op.Reduces(call.DType) {
			return usage("cannot reduce %s with %s", d.DType, d.Op)
		}
	default:
		return usage("unknown collective %d", call.Kind)
	}
	size := d.DType.Size()
	if size == 0 {
		return usage("unknown %s", d.DType)
	}
	d.Count = uint64(len(call.In)) >> bits.TrailingZeros(uint(size))
	if call.Shape != nil {
		d.Digest ^= wire.ShapeDigest(call.Shape)
	}
	if call.Layout != 0 {
		d.Digest = d.Digest.Mix(int(call.Layout))
	}
	in, out := int(d.Count), int(d.Count) // in elements
	switch {
	case call.Counts != nil:
		total, err := call.countsTotal(t.World)
		if err != nil {
			return err
		}
		d.Count, d.Digest = uint64(total), d.Digest.Mix(call.Counts...)
		if in, out = total, call.Counts[t.Rank]; call.Kind == KindAllgather {
			in, out = out, in
		}
	case call.Kind == KindAllgather:
		out *= t.World
	case call.Kind == KindReduceScatter:
		out = (in + t.World - 1 - t.Rank) / t.World
	case call.Kind == KindBroadcast && call.Root == t.Rank && len(call.Out) == 0:
		out = 0
	}
	if len(call.In) != in*size || len(call.Out) != out*size {
		return usage("an input of %d bytes and an output of %d do not fit %s", len(call.In), len(call.Out), *d)
	}
	return call.checkOverlap()
}

func (call *Call) countsTotal(world int) (total int, err *Error) {
	if len(call.Counts) != world || call.Kind != KindAllgather && call.Kind != KindReduceScatter {
		return 0, usage("counts must have one entry for each of the %d ranks of an allgather or a reduce-scatter", world)
	}
	for _, count := range call.Counts {
		if count < 0 || count > 1<<48 {
			return 0, usage("a count of %d is out of range", count)
		}
		total += count
	}
	return total, nil
}

func (call *Call) checkOverlap() *Error {
	in, out := uintptr(unsafe.Pointer(unsafe.SliceData(call.In))), uintptr(unsafe.Pointer(unsafe.SliceData(call.Out)))
	inPlace := in == out && (call.Kind == KindAllreduce || call.Kind == KindBroadcast)
	if !inPlace && max(in, out) < min(in+uintptr(len(call.In)), out+uintptr(len(call.Out))) {
		return usage("the input and the output overlap")
	}
	return nil
}
