package pack

import (
	"encoding/binary"
	"math"
)

// An encoding says how a block's words are stored. Its number is part of the layout.
type encoding byte

const (
	allZero encoding = iota
	float64AsInt16
	int64AsInt16
	float64AsFloat32
	int64AsInt32
	float32sAsInt16s
	int32sAsInt16s
	whole
)

var widths = [...]int{0, 2, 2, 4, 4, 4, 4, 8}

// width returns the bytes that one word's value takes.
func (enc encoding) width() int { return widths[enc] }

// compactScalar moves the words of src that are not zero to the start of dst, marks them in bitmap, and returns their
// length in bytes. dst is as long as src, and the rest of it is left unspecified.
func compactScalar(dst, bitmap, src []byte) (n int) {
	for i := range bitmap {
		var marks uint64
		for bit := 0; bit < 8 && len(src) >= wordSize; bit++ {
			// Scattered zeros defeat branch prediction, so every word is stored.
			word := binary.LittleEndian.Uint64(src)
			binary.LittleEndian.PutUint64(dst[n:], word)
			nonzero := (word | -word) >> 63
			marks |= nonzero << bit
			n += int(nonzero) * wordSize
			src = src[wordSize:]
		}
		bitmap[i] = byte(marks)
	}
	return n
}

// expandScalar undoes compactScalar. src is as long as dst, however few words are marked.
func expandScalar(dst, bitmap, src []byte) {
	n := 0
	for i := range len(dst) / wordSize {
		marked := uint64(bitmap[i/8] >> (i % 8) & 1)
		binary.LittleEndian.PutUint64(dst[i*wordSize:], binary.LittleEndian.Uint64(src[n:])&-marked)
		n += int(marked) * wordSize
	}
}

// narrowScalar stores a value in dst for each word of src. It returns false if one does not give its word back.
func narrowScalar(enc encoding, dst, src []byte) bool {
	for i := range len(src) / wordSize {
		word := binary.LittleEndian.Uint64(src[i*wordSize:])
		// CPUs differ in how they convert a float that is out of range, but no result then gives the word back.
		var value uint32
		var back uint64
		switch enc {
		case float64AsInt16:
			value = uint32(int32(math.Float64frombits(word)))
			back = float64FromInt16(value)
		case int64AsInt16:
			value = uint32(word)
			back = uint64(int16(value))
		case float64AsFloat32:
			value = math.Float32bits(float32(math.Float64frombits(word)))
			if isNaN(value) {
				return false
			}
			back = float64FromFloat32(value)
		case int64AsInt32:
			value = uint32(word)
			back = uint64(int32(value))
		case float32sAsInt16s:
			low, high := int32(math.Float32frombits(uint32(word))), int32(math.Float32frombits(uint32(word>>32)))
			value = uint32(uint16(low)) | uint32(high)<<16
			back = float32sFromInt16s(value)
		case int32sAsInt16s:
			value = uint32(uint16(word)) | uint32(word>>32)<<16
			back = int32sFromInt16s(value)
		}
		if back != word {
			return false
		}
		if enc.width() == 2 {
			binary.LittleEndian.PutUint16(dst[2*i:], uint16(value))
		} else {
			binary.LittleEndian.PutUint32(dst[4*i:], value)
		}
	}
	return true
}

// widenScalar undoes narrowScalar. It returns false if a float32 value is a NaN.
func widenScalar(enc encoding, dst, src []byte) bool {
	for i := range len(dst) / wordSize {
		var value uint32
		if enc.width() == 2 {
			value = uint32(binary.LittleEndian.Uint16(src[2*i:]))
		} else {
			value = binary.LittleEndian.Uint32(src[4*i:])
		}
		var word uint64
		switch enc {
		case float64AsInt16:
			word = float64FromInt16(value)
		case int64AsInt16:
			word = uint64(int16(value))
		case float64AsFloat32:
			if isNaN(value) {
				return false
			}
			word = float64FromFloat32(value)
		case int64AsInt32:
			word = uint64(int32(value))
		case float32sAsInt16s:
			word = float32sFromInt16s(value)
		case int32sAsInt16s:
			word = int32sFromInt16s(value)
		}
		binary.LittleEndian.PutUint64(dst[i*wordSize:], word)
	}
	return true
}

func isNaN(value uint32) bool { return value&^(1<<31) > 0x7F800000 }

func float64FromInt16(value uint32) uint64 { return math.Float64bits(float64(int16(value))) }

func float64FromFloat32(value uint32) uint64 {
	return math.Float64bits(float64(math.Float32frombits(value)))
}

func float32sFromInt16s(value uint32) uint64 {
	return uint64(math.Float32bits(float32(int16(value)))) | uint64(math.Float32bits(float32(int16(value>>16))))<<32
}

func int32sFromInt16s(value uint32) uint64 {
	return uint64(uint32(int16(value))) | uint64(int16(value>>16))<<32
}
