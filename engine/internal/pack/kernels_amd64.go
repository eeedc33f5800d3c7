package pack

import "golang.org/x/sys/cpu"

// Each function here has the contract of its scalar kernel, and leaves to it the words that do not fill a vector step.
// The calls are direct because a call through a table would move the callers' scratch buffers to the heap.

var useAVX2 = cpu.X86.HasAVX2 && cpu.X86.HasPOPCNT

// VPERMD's indices for each 4 bits of a bitmap. A negative index in expandIndices stands for a zero.
var compactIndices, expandIndices = permutations() //nolint:unused // the assembly reads them

func permutations() (compacting, expanding [16][8]int32) { //nolint:unused // it fills the tables above
	for marks := range 16 {
		var next int32
		for lane := range int32(8) {
			expanding[marks][lane] = -1
			if marks>>(lane/2)&1 != 0 {
				compacting[marks][next], expanding[marks][lane] = lane, next
				next++
			}
		}
	}
	return compacting, expanding
}

// vectorWords returns how many words of b go to a vector kernel that takes step words at a time.
func vectorWords(b []byte, step int) int {
	if !useAVX2 {
		return 0
	}
	return len(b) / wordSize / step * step
}

func compact(dst, bitmap, src []byte) (n int) {
	words := vectorWords(src, 8)
	if words > 0 {
		n = compactAVX2(&dst[0], &bitmap[0], &src[0], words)
	}
	return n + compactScalar(dst[n:], bitmap[words/8:], src[words*wordSize:])
}

func expand(dst, bitmap, src []byte) {
	words, n := vectorWords(dst, 8), 0
	if words > 0 {
		n = expandAVX2(&dst[0], &bitmap[0], &src[0], words)
	}
	expandScalar(dst[words*wordSize:], bitmap[words/8:], src[n:])
}

func narrow(enc encoding, dst, src []byte) bool {
	words, ok := vectorWords(src, 4), true
	if words > 0 {
		switch enc {
		case float64AsInt16:
			ok = narrowFloat64AsInt16(&dst[0], &src[0], words)
		case int64AsInt16:
			ok = narrowInt64AsInt16(&dst[0], &src[0], words)
		case float64AsFloat32:
			ok = narrowFloat64AsFloat32(&dst[0], &src[0], words)
		case int64AsInt32:
			ok = narrowInt64AsInt32(&dst[0], &src[0], words)
		case float32sAsInt16s:
			ok = narrowFloat32sAsInt16s(&dst[0], &src[0], words)
		case int32sAsInt16s:
			ok = narrowInt32sAsInt16s(&dst[0], &src[0], words)
		}
	}
	return ok && narrowScalar(enc, dst[words*enc.width():], src[words*wordSize:])
}

func widen(enc encoding, dst, src []byte) bool {
	words, ok := vectorWords(dst, 4), true
	if words > 0 {
		switch enc {
		case float64AsInt16:
			ok = widenFloat64AsInt16(&dst[0], &src[0], words)
		case int64AsInt16:
			ok = widenInt64AsInt16(&dst[0], &src[0], words)
		case float64AsFloat32:
			ok = widenFloat64AsFloat32(&dst[0], &src[0], words)
		case int64AsInt32:
			ok = widenInt64AsInt32(&dst[0], &src[0], words)
		case float32sAsInt16s:
			ok = widenFloat32sAsInt16s(&dst[0], &src[0], words)
		case int32sAsInt16s:
			ok = widenInt32sAsInt16s(&dst[0], &src[0], words)
		}
	}
	return ok && widenScalar(enc, dst[words*wordSize:], src[words*enc.width():])
}

//go:noescape
func compactAVX2(dst, bitmap, src *byte, words int) int

//go:noescape
func expandAVX2(dst, bitmap, src *byte, words int) int

//go:noescape
func narrowFloat64AsInt16(dst, src *byte, words int) bool

//go:noescape
func narrowInt64AsInt16(dst, src *byte, words int) bool

//go:noescape
func narrowFloat64AsFloat32(dst, src *byte, words int) bool

//go:noescape
func narrowInt64AsInt32(dst, src *byte, words int) bool

//go:noescape
func narrowFloat32sAsInt16s(dst, src *byte, words int) bool

//go:noescape
func narrowInt32sAsInt16s(dst, src *byte, words int) bool

//go:noescape
func widenFloat64AsInt16(dst, src *byte, words int) bool

//go:noescape
func widenInt64AsInt16(dst, src *byte, words int) bool

//go:noescape
func widenFloat64AsFloat32(dst, src *byte, words int) bool

//go:noescape
func widenInt64AsInt32(dst, src *byte, words int) bool

//go:noescape
func widenFloat32sAsInt16s(dst, src *byte, words int) bool

//go:noescape
func widenInt32sAsInt16s(dst, src *byte, words int) bool
