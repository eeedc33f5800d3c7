// Package reduce holds the element types, the operators, and the kernels that combine two buffers.
//
// Every kernel is commutative to the bit and gives the same bytes on every CPU: a NaN result is the canonical quiet
// NaN, max and min propagate NaN and order -0 below +0, and integers wrap.
package reduce

import "fmt"

// DType is an element type.
type DType uint8

// The element types. Their numbers travel on the wire.
const (
	Opaque DType = iota // bytes that are moved and never reduced
	Float32
	Float64
	Int32
	Int64
	Int8
	Int16
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Bool
	Complex64
	Complex128
	dtypeCount
)

// Op is a reduction operator.
type Op uint8

// The operators. Their numbers travel on the wire.
const (
	NoOp Op = iota
	Sum
	Max
	Min
	Prod
	Mean // a sum, which the caller then divides unless the kernel widens
	BitAnd
	BitOr
	BitXor
	opCount
)

type scalarKernel func(dst, a, b []byte)

// A vectorKernel takes a length in bytes that is a positive multiple of vectorBytes.
type vectorKernel func(dst, a, b *byte, length int)

const vectorBytes = 64

var dtypes = [dtypeCount]struct {
	name    string
	size    int
	divide  func(data []byte, by int) // for floats alone
	scalars [opCount]scalarKernel
}{
	Opaque:     {name: "bytes", size: 1},
	Float16:    {"float16", 2, ieeeHalf.divide, ieeeHalf.kernels()},
	BFloat16:   {"bfloat16", 2, brainHalf.divide, brainHalf.kernels()},
	Float32:    {"float32", 4, divideFloats[float32], floatKernels[float32]()},
	Float64:    {"float64", 8, divideFloats[float64], floatKernels[float64]()},
	Int8:       {"int8", 1, nil, integerKernels[int8]()},
	Int16:      {"int16", 2, nil, integerKernels[int16]()},
	Int32:      {"int32", 4, nil, integerKernels[int32]()},
	Int64:      {"int64", 8, nil, integerKernels[int64]()},
	Uint8:      {"uint8", 1, nil, integerKernels[uint8]()},
	Uint16:     {"uint16", 2, nil, integerKernels[uint16]()},
	Uint32:     {"uint32", 4, nil, integerKernels[uint32]()},
	Uint64:     {"uint64", 8, nil, integerKernels[uint64]()},
	Bool:       {"bool", 1, nil, [opCount]scalarKernel{Max: maxIntegers[uint8], Min: minIntegers[uint8], BitAnd: andBytes, BitOr: orBytes, BitXor: xorBytes}},
	Complex64:  {"complex64", 8, divideFloats[float32], [opCount]scalarKernel{Sum: sumFloats[float32]}},
	Complex128: {"complex128", 16, divideFloats[float64], [opCount]scalarKernel{Sum: sumFloats[float64]}},
}

var opNames = [opCount]string{
	NoOp: "none", Sum: "sum", Max: "max", Min: "min", Prod: "prod", Mean: "mean", BitAnd: "band", BitOr: "bor", BitXor: "bxor",
}

// vectors is filled at start-up with what this CPU can run.
var vectors [dtypeCount][opCount]vectorKernel

// Size is the width of an element in bytes, or 0 for an unknown type.
func (d DType) Size() int {
	if d >= dtypeCount {
		return 0
	}
	return dtypes[d].size
}

// Divide turns sums of a float type into means.
func (d DType) Divide(data []byte, by int) { dtypes[d].divide(data, by) }

func (d DType) String() string {
	if d >= dtypeCount {
		return fmt.Sprintf("dtype %d", uint8(d))
	}
	return dtypes[d].name
}

func (o Op) String() string {
	if o >= opCount {
		return fmt.Sprintf("operator %d", uint8(o))
	}
	return opNames[o]
}

// Kernel combines buffers of one type with one operator.
type Kernel struct {
	vector vectorKernel
	scalar scalarKernel
	wide   WideKernel // stands in for both, if it has a format
}

// ForRanks finds the kernel for a reduction over so many ranks, if the operator is defined for the type.
func ForRanks(d DType, op Op, ranks int) (Kernel, bool) {
	if wide, needed := LookupWide(d, op, ranks); needed {
		return Kernel{wide: wide}, true
	}
	kernel, defined := Lookup(d, op)
	if defined && ranks == 1 {
		kernel = Identity(d)
	}
	return kernel, defined
}

// OrderMatters reports whether a fold of three or more values may give other bits in another order.
func OrderMatters(d DType, op Op) bool { return dtypes[d].divide != nil && op != Max && op != Min }

// Widens reports whether the kernel is a [WideKernel], whose running folds are twice as long as its inputs. Such a
// kernel divides a mean itself.
func (k Kernel) Widens() bool { return k.wide.format != nil }

// Lookup finds the kernel for a type and an operator, if that pair is defined.
func Lookup(d DType, op Op) (Kernel, bool) {
	if d >= dtypeCount || op >= opCount {
		return Kernel{}, false
	}
	if op == Mean && dtypes[d].divide != nil {
		op = Sum
	}
	kernel := Kernel{vector: vectors[d][op], scalar: dtypes[d].scalars[op]}
	return kernel, kernel.scalar != nil
}

// Identity is the kernel for a reduction over one rank. Applied to a value and itself, it changes only a NaN's payload.
func Identity(d DType) Kernel {
	switch d {
	case Complex64:
		d = Float32
	case Complex128:
		d = Float64
	}
	kernel, _ := Lookup(d, Max)
	return kernel
}

// Foreign makes a kernel of a function that adds one buffer to another. Its dst must not be its b.
func Foreign(fold func(sum, addend []byte)) Kernel {
	return Kernel{scalar: func(dst, a, b []byte) {
		copy(dst, a)
		fold(dst, b)
	}}
}

// Apply sets dst[i] = a[i] op b[i]. dst may be a or b, but must not overlap them otherwise. If the kernel widens,
// the lengths matter as in [WideKernel.Apply].
func (k Kernel) Apply(dst, a, b []byte) {
	if k.Widens() {
		k.wide.Apply(dst, a, b)
		return
	}
	a, b = a[:len(dst)], b[:len(dst)]
	bulk := 0
	if k.vector != nil && len(dst) >= vectorBytes {
		bulk = len(dst) &^ (vectorBytes - 1)
		k.vector(&dst[0], &a[0], &b[0], bulk)
	}
	if bulk < len(dst) {
		k.scalar(dst[bulk:], a[bulk:], b[bulk:])
	}
}

// DTypes yields every element type.
func DTypes(yield func(DType) bool) {
	for d := range dtypeCount {
		if !yield(d) {
			return
		}
	}
}

// Ops yields every operator.
func Ops(yield func(Op) bool) {
	for op := Sum; op < opCount; op++ {
		if !yield(op) {
			return
		}
	}
}
