package reduce

// WideKernel folds 16-bit floats in float32, so that a result is rounded once however many ranks add to it.
type WideKernel struct {
	format  *half
	steps   wideSteps
	divisor float32
}

// wideSteps says what a wide kernel does to each element. The vector kernels read the same bits.
type wideSteps uint8

const (
	wideOperand wideSteps = 1 << iota // a is float32 already
	multiplies                        // in place of adding
	wideResult                        // dst is float32, and is neither divided nor rounded
	divides
)

// A wideVectorKernel takes a count of elements that is a positive multiple of wideVectorCount.
type wideVectorKernel func(dst, a, b *byte, count int, divisor float32, steps wideSteps)

const wideVectorCount = 16

// LookupWide finds the kernel for a reduction over so many ranks, if that needs one. The ordinary kernel does for max
// and min, which are exact, and for a single operation.
func LookupWide(d DType, op Op, ranks int) (k WideKernel, needed bool) {
	switch d {
	case Float16:
		k.format = &ieeeHalf
	case BFloat16:
		k.format = &brainHalf
	default:
		return k, false
	}
	switch op {
	case Mean:
		k.steps, k.divisor = divides, float32(ranks)
		return k, ranks > 1
	case Prod:
		k.steps = multiplies
	}
	return k, ranks > 2 && (op == Sum || op == Prod)
}

// Apply sets dst[i] = a[i] op b[i]. The shorter operand holds 16-bit floats, and a buffer twice as long holds a running
// fold in float32. A dst of 16-bit floats ends the fold: a mean is divided, and the result is rounded.
//
// dst may be an operand of its own length, but must not overlap them otherwise.
func (k WideKernel) Apply(dst, a, b []byte) {
	if len(a) < len(b) {
		a, b = b, a
	}
	count, aSize, dstSize := len(b)/2, 2, 2
	if len(a) > len(b) {
		aSize, k.steps = 4, k.steps|wideOperand
	}
	if len(dst) > len(b) {
		dstSize, k.steps = 4, k.steps|wideResult
	}
	dst, a = dst[:count*dstSize], a[:count*aSize]
	bulk := 0
	if k.format.wideVector != nil && count >= wideVectorCount {
		bulk = count &^ (wideVectorCount - 1)
		k.format.wideVector(&dst[0], &a[0], &b[0], bulk, k.divisor, k.steps)
	}
	if bulk < count {
		k.scalar(dst[bulk*dstSize:], a[bulk*aSize:], b[bulk*2:])
	}
}

func (k WideKernel) scalar(dst, a, b []byte) {
	narrowA, narrowDst := elements[uint16](a), elements[uint16](dst)
	var wideA, wideDst []float32
	if k.steps&wideOperand != 0 {
		wideA = elements[float32](a)
	}
	if k.steps&wideResult != 0 {
		wideDst = elements[float32](dst)
	}
	for i, bits := range elements[uint16](b) {
		var x float32
		if k.steps&wideOperand != 0 {
			x = wideA[i]
		} else {
			x = k.format.widen(narrowA[i])
		}
		if y := k.format.widen(bits); k.steps&multiplies != 0 {
			x *= y
		} else {
			x += y
		}
		switch {
		case k.steps&wideResult != 0:
			wideDst[i] = canonical(x)
		case k.steps&divides != 0:
			narrowDst[i] = k.format.narrow(canonical(x / k.divisor))
		default:
			narrowDst[i] = k.format.narrow(canonical(x))
		}
	}
}
