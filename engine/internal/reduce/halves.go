package reduce

import (
	"math"

	"github.com/x448/float16"
)

// half is a 16-bit float format. Its ordinary kernels widen to float32 for one operation, and round the result back.
type half struct {
	widen      func(uint16) float32
	narrow     func(float32) uint16
	wideVector wideVectorKernel // set at start-up, if this CPU can run it
}

var (
	ieeeHalf = half{
		widen:  func(bits uint16) float32 { return float16.Frombits(bits).Float32() },
		narrow: func(v float32) uint16 { return float16.Fromfloat32(v).Bits() },
	}
	brainHalf = half{
		widen: func(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) },
		narrow: func(v float32) uint16 { // to nearest, ties to even
			bits := math.Float32bits(v)
			return uint16((bits + 0x7FFF + bits>>16&1) >> 16)
		},
	}
)

func (h half) kernel(op func(x, y float32) float32) scalarKernel {
	return func(dst, a, b []byte) {
		d, x, y := operands[uint16](dst, a, b)
		for i := range d {
			d[i] = h.narrow(canonical(op(h.widen(x[i]), h.widen(y[i]))))
		}
	}
}

func (h half) kernels() [opCount]scalarKernel {
	return [opCount]scalarKernel{
		Sum:  h.kernel(func(x, y float32) float32 { return x + y }),
		Max:  h.kernel(func(x, y float32) float32 { return max(x, y) }),
		Min:  h.kernel(func(x, y float32) float32 { return min(x, y) }),
		Prod: h.kernel(func(x, y float32) float32 { return x * y }),
	}
}

func (h half) divide(data []byte, by int) {
	values := elements[uint16](data)
	for i, bits := range values {
		values[i] = h.narrow(canonical(h.widen(bits) / float32(by)))
	}
}
