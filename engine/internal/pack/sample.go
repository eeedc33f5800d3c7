package pack

import "encoding/binary"

const (
	// With these, a payload in which a fifth of the words are zero, at random, is taken for dense once in 140 times.
	sampleCount = 32
	minHits     = 2

	// Steps of the golden ratio spread the sample evenly, and do not fall in step with the rows of a table.
	goldenRatio = 0x9E3779B9
)

// looksDense reports whether too few words in a sample of src could be left out or narrowed. src has 2 words or more.
func looksDense(src []byte) bool {
	span := uint64(len(src)/wordSize - 1)
	var fraction uint32
	hits := 0
	for range sampleCount {
		fraction += goldenRatio
		at := uint64(fraction) * span >> 32 * wordSize
		pair := src[at : at+2*wordSize]
		// The neighbour must narrow too: a histogram may pair whole counts with sums that need all their bits.
		word := binary.LittleEndian.Uint64(pair)
		if mayNarrow(word) && (word == 0 || mayNarrow(binary.LittleEndian.Uint64(pair[wordSize:]))) {
			if hits++; hits == minHits {
				return false
			}
		}
	}
	return true
}

// mayNarrow is true of every word that some encoding narrows, and of few random ones.
func mayNarrow(word uint64) bool {
	return word&(1<<29-1) == 0 || // a float64 with a float32's precision
		word&0x000001FF_000001FF == 0 || // two float32 with an int16's precision
		(word+1<<31)>>32 == 0 || // an int64 in an int32's range
		((uint32(word)+1<<15)|(uint32(word>>32)+1<<15))>>16 == 0 // two int32 in an int16's range
}
