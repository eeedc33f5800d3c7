package bridge

/*
#include <stdint.h>

static void apply(uintptr_t reducer, const void *source, void *destination, int type_size, int32_t bytes) {
	((void (*)(const void *, void *, int, int32_t))reducer)(source, destination, type_size, bytes);
}
*/
import "C"

import (
	"unsafe"

	"silvic-net/engine"
)

// StartForeign begins a reduce-scatter of bytes that one of LightGBM's reducers folds.
func StartForeign(handle, counts, in, inLength, out, outLength, reducer, typeSize int64) (result int64) {
	defer guard(&result)
	g, ok := formed(handle)
	if !ok {
		return closedTicket()
	}
	return g.start(&engine.Call{
		Kind: engine.KindReduceScatter, In: view[byte](in, inLength), Out: view[byte](out, outLength),
		Counts: view[int](counts, int64(g.WorldSize())),
		Stride: 2 * int(typeSize), // some reducers step by twice the size that they are given
		Fold: func(sum, addend []byte) {
			C.apply(C.uintptr_t(reducer), unsafe.Pointer(&addend[0]), unsafe.Pointer(&sum[0]), C.int(typeSize), C.int32_t(len(sum)))
		},
	})
}
