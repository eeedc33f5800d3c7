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

// dtypeOf reads a format character of Python's struct module.
func dtypeOf(format, size int64) (engine.DType, bool) {
	switch format {
	case 'f':
		return engine.Float32, size == 4
	case 'd':
		return engine.Float64, size == 8
	case 'i', 'l', 'q', 'n':
		if size == 4 {
			return engine.Int32, true
		}
		return engine.Int64, size == 8
	}
	return 0, false
}

// Start begins a call. in, out and shape are addresses.
func Start(handle, kind, op, format, size, in, inLength, out, outLength, shape, dimensions int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	if !ok {
		return closedTicket()
	}
	call := engine.Call{
		Kind: engine.Kind(kind), Op: engine.Op(op),
		In: view[byte](in, inLength), Out: view[byte](out, outLength), Shape: view[int](shape, dimensions),
	}
	if dimensions == 0 {
		call.Shape = []int{}
	}
	if call.DType, ok = dtypeOf(format, size); !ok && call.Kind != engine.KindAllgatherBytes {
		return unusual
	}
	return status(g.Start(&call))
}

// Resume continues a call, with the larger buffer that it asked for, if any.
func Resume(handle, out, outLength int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	if !ok {
		return closedTicket()
	}
	return status(g.Resume(view[byte](out, outLength)))
}

// Skip counts a call that Python refused.
func Skip(handle int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	if !ok {
		return closedTicket()
	}
	return status(engine.Progress{Done: true}, g.Skip())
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
