package wire

import (
	"fmt"
	"strings"
)

// Digest sums up what a count leaves out, such as an array's shape. It is 0 for a flat array. A small shape is
// packed whole, so that an error can show it; anything else is hashed.
type Digest uint64

const (
	packedDims = 3
	dimBits    = 20
	tagShift   = packedDims * dimBits // the tag is the number of dimensions plus one, or hashTag
	hashTag    = 0xF
)

// ShapeDigest digests the shape of an array that is not flat.
func ShapeDigest(shape []int) Digest {
	if len(shape) == 1 {
		return 0
	}
	packed := Digest(len(shape)+1) << tagShift
	for i, dim := range shape {
		if i >= packedDims || dim >= 1<<dimBits {
			return Digest(0).Mix(shape...)
		}
		packed |= Digest(dim) << (i * dimBits)
	}
	return packed
}

// Mix hashes further values into the digest.
func (d Digest) Mix(values ...int) Digest {
	hash := scramble(uint64(d))
	for _, value := range values {
		hash = scramble(hash ^ uint64(value))
	}
	return Digest(hash>>4 | hashTag<<tagShift)
}

// scramble is a bijection in which each input bit reaches each output bit.
func scramble(x uint64) uint64 {
	const odd = 0x9E3779B97F4A7C15
	for range 3 {
		x = (x + 1) * odd
		x ^= x >> 31
	}
	return x
}

// Describe shows the shape of an array of so many elements, as far as the digest tells it.
func (d Digest) Describe(count uint64) string {
	dims := int(d>>tagShift) - 1
	switch {
	case d == 0:
		return fmt.Sprintf("[%d]", count)
	case dims < 0 || dims > packedDims:
		return fmt.Sprintf("[%d] with shape, dtype or counts #%08x", count, uint32(d))
	}
	shape := make([]string, dims)
	for i := range shape {
		shape[i] = fmt.Sprint(uint64(d >> (i * dimBits) & (1<<dimBits - 1)))
	}
	return "[" + strings.Join(shape, ", ") + "]"
}
