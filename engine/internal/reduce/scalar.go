package reduce

import (
	"math"
	"unsafe"
)

// The scalar kernels are plain Go. They finish what the vector kernels leave, and do everything on other CPUs.

type float interface{ float32 | float64 }

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

func elements[T any](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(element)))
}

func operands[T any](dst, a, b []byte) (d, x, y []T) {
	d = elements[T](dst)
	return d, elements[T](a)[:len(d)], elements[T](b)[:len(d)]
}

// canonical replaces any NaN by the positive quiet one, since payloads depend on operand order and CPU.
func canonical[T float](v T) T {
	if v != v { //nolint:gocritic // This is the test for NaN.
		return T(math.Float64frombits(0x7FF8 << 48))
	}
	return v
}

func floatKernels[T float]() [opCount]scalarKernel {
	return [opCount]scalarKernel{Sum: sumFloats[T], Max: maxFloats[T], Min: minFloats[T], Prod: prodFloats[T]}
}

func integerKernels[T integer]() [opCount]scalarKernel {
	return [opCount]scalarKernel{
		Sum: sumIntegers[T], Max: maxIntegers[T], Min: minIntegers[T], Prod: prodIntegers[T],
		BitAnd: andBytes, BitOr: orBytes, BitXor: xorBytes,
	}
}

func sumFloats[T float](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = canonical(x[i] + y[i])
	}
}

func maxFloats[T float](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = canonical(max(x[i], y[i]))
	}
}

func minFloats[T float](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = canonical(min(x[i], y[i]))
	}
}

func sumIntegers[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = x[i] + y[i]
	}
}

func maxIntegers[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = max(x[i], y[i])
	}
}

func minIntegers[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = min(x[i], y[i])
	}
}

func prodFloats[T float](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = canonical(x[i] * y[i])
	}
}

func prodIntegers[T integer](dst, a, b []byte) {
	d, x, y := operands[T](dst, a, b)
	for i := range d {
		d[i] = x[i] * y[i]
	}
}

func andBytes(dst, a, b []byte) {
	for i := range dst {
		dst[i] = a[i] & b[i]
	}
}

func orBytes(dst, a, b []byte) {
	for i := range dst {
		dst[i] = a[i] | b[i]
	}
}

func xorBytes(dst, a, b []byte) {
	for i := range dst {
		dst[i] = a[i] ^ b[i]
	}
}

func divideFloats[T float](data []byte, by int) {
	values := elements[T](data)
	for i, v := range values {
		values[i] = canonical(v / T(by))
	}
}
