package bridge

import (
	"unsafe"

	"silvic-net/engine"
)

// view is memory that the shim holds, through the buffer protocol, until the call is over.
func view[T any](address, length int64) []T {
	if address == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(nil, address)), length)
}

// firstOpaque is the lowest format that is no character, but the checksum of a type that is only moved.
const firstOpaque = 256

// async is added to a kind, to queue the call and return at once.
const async = 0x100

var (
	signed   = [...]engine.DType{1: engine.Int8, 2: engine.Int16, 4: engine.Int32, 8: engine.Int64}
	unsigned = [...]engine.DType{1: engine.Uint8, 2: engine.Uint16, 4: engine.Uint32, 8: engine.Uint64}
)

// dtypeOf reads a format character of Python's struct module, or 'E' for bfloat16.
func dtypeOf(format, size int64) (engine.DType, bool) {
	switch format {
	case '?':
		return engine.Bool, size == 1
	case 'e':
		return engine.Float16, size == 2
	case 'E':
		return engine.BFloat16, size == 2
	case 'f':
		return engine.Float32, size == 4
	case 'd':
		return engine.Float64, size == 8
	case 'b', 'h', 'i', 'l', 'q', 'n':
		return signed[size], true
	case 'B', 'H', 'I', 'L', 'Q', 'N':
		return unsigned[size], true
	}
	return engine.Opaque, format >= firstOpaque
}

// Start begins a call. counts, in, out and shape are addresses.
func Start(handle, kind, op, format, root, counts, size, in, inLength, out, outLength, shape, dimensions int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	if !ok {
		return closedTicket()
	}
	call := engine.Call{
		Kind: engine.Kind(kind &^ async), Op: engine.Op(op), Root: int(root), Counts: view[int](counts, int64(g.WorldSize())),
		In: view[byte](in, inLength), Out: view[byte](out, outLength), Shape: view[int](shape, dimensions),
	}
	if dimensions == 0 {
		call.Shape = []int{}
	}
	if format >= firstOpaque {
		call.Layout = uint64(format)
	}
	call.DType, ok = dtypeOf(format, size)
	switch {
	case !ok || op != 0 && !call.Op.Reduces(call.DType):
		return unusual
	case kind&async != 0:
		g.enqueue(keep(call))
		return done
	}
	return g.start(&call)
}

func (g *group) start(call *engine.Call) int64 {
	if g.queue.active.Load() {
		return g.startAfterQueue(keep(*call))
	}
	return status(g.Start(call))
}

// Resume continues a call, with the larger buffer that it asked for, if any.
func Resume(handle, out, outLength int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	switch {
	case !ok:
		return closedTicket()
	case g.queue.deferred.Load() != nil:
		return g.startDeferred()
	}
	return status(g.Resume(view[byte](out, outLength)))
}

// Skip counts a call that Python refused.
func Skip(handle int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	switch {
	case !ok:
		return closedTicket()
	case g.queue.active.Load():
		g.enqueue(nil)
		return done
	}
	return status(engine.Progress{Done: true}, g.Skip())
}

// Stats returns a group's figures as JSON, or nothing if it is closed.
func Stats(handle int64) string {
	defer guard(nil)
	if g, ok := formed(handle); ok {
		return encode(g.Stats())
	}
	return ""
}

func status(progress engine.Progress, err error) int64 {
	switch {
	case err != nil:
		return ticket(err)
	case progress.Done:
		return done
	case progress.Need > 0:
		return int64(progress.Need)
	case hasLogs():
		return news
	}
	return again
}
