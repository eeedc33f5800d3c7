// Package pack shrinks a frame's payload without loss, by leaving out zeros and narrowing small numbers.
// It knows no dtype: it reads any bytes, at any alignment, as little-endian words of 8 bytes.
// Pack and Unpack allocate nothing. Both need the default floating-point mode, and buffers that do not overlap.
//
// # Layout
//
// A payload of n bytes is n/8 words and a tail of n%8 bytes. The words form blocks of 512; the last may have fewer.
// The packed form is each block in turn, and then the tail as it is. It does not hold n. A block of w words is:
//
//	mode    1 byte: the encoding in bits 0 to 2, and 0x80 if a bitmap follows; bits 3 to 6 are clear
//	bitmap  (w+7)/8 bytes, or absent: bit i%8 of byte i/8 is clear if word i is left out; spare bits are clear
//	values  one for each set bit, or for each word if there is no bitmap; in order, little-endian, with no padding
//
// Bit 0 is the least significant. A word that is left out has all 64 bits clear, so -0.0 is not left out.
//
//	encoding  word         value          bytes
//	0         zero         none           0 (never with a bitmap)
//	1         float64      int16          2
//	2         int64        int16          2
//	3         float64      float32        4 (never a NaN, because CPUs convert those differently)
//	4         int64        int32          4
//	5         two float32  two int16      4
//	6         two int32    two int16      4
//	7         any          the same word  8
//
// Pack takes the first encoding that gives back every word of the block bit for bit. It adds a bitmap only if that
// makes the block shorter. The result is the same on every CPU. Unpack accepts any choice that fits the layout.
package pack

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// MinLength is the length of the shortest payload that Pack packs.
const MinLength = 256

const (
	wordSize  = 8
	blockSize = 512 * wordSize
	hasBitmap = 0x80
)

var (
	errTruncated = errors.New("packed data ends before the payload is full")
	errTrailing  = errors.New("packed data goes on after the payload is full")
	errMode      = errors.New("packed data has a block of unknown mode")
	errBitmap    = errors.New("packed data has a bitmap that marks words beyond its block")
	errNaN       = errors.New("packed data has a NaN among its float32 values")
)

// Bound returns the length of dst that Pack needs for n bytes. It is at most n, because Pack gives up on a result
// that is not 1/8 smaller.
func Bound(n int) int { return n - n/8 }

// Pack packs src into dst[:n]. It may overwrite all of dst[:Bound(len(src))], and panics if dst is shorter than that.
// It returns 0 and false if src is shorter than MinLength, looks dense in a sample, or would not be 1/8 smaller.
func Pack(dst, src []byte) (n int, ok bool) {
	if len(src) < MinLength || looksDense(src) {
		return 0, false
	}
	return packBlocks(dst[:Bound(len(src)):len(dst)], src)
}

// packBlocks packs src, or returns false if dst is too short.
func packBlocks(dst, src []byte) (n int, ok bool) {
	var scratch [blockSize]byte
	for len(src) >= wordSize {
		length := min(blockSize, len(src)&^(wordSize-1))
		size, fits := packBlock(dst[n:], src[:length], &scratch)
		if !fits {
			return 0, false
		}
		n += size
		src = src[length:]
	}
	if len(src) > len(dst)-n {
		return 0, false
	}
	return n + copy(dst[n:], src), true
}

func packBlock(dst, block []byte, scratch *[blockSize]byte) (size int, fits bool) {
	var bitmapBuffer [blockSize / wordSize / 8]byte
	bitmap := bitmapBuffer[:bitmapSize(block)]
	nonzero := scratch[:compact(scratch[:len(block)], bitmap, block)]
	zeros := (len(block) - len(nonzero)) / wordSize

	// The loop ends at whole, which always succeeds. Sizes only grow, so the first that does not fit settles it.
	for enc := allZero; ; enc++ {
		mode, words, header := byte(enc), block, 1
		if zeros*enc.width() > len(bitmap) {
			mode, words, header = mode|hasBitmap, nonzero, 1+len(bitmap)
		}
		size = header + len(words)/wordSize*enc.width()
		if size > len(dst) {
			return 0, false
		}
		switch enc {
		case allZero:
			if len(nonzero) > 0 {
				continue
			}
		case whole:
			copy(dst[header:size], words)
		default:
			if !narrow(enc, dst[header:size], words) {
				continue
			}
		}
		dst[0] = mode
		copy(dst[1:header], bitmap)
		return size, true
	}
}

// Unpack fills dst, whose length must be that of the original payload. It returns an error unless packed has exactly
// the layout for that length; dst then holds unspecified bytes. No input makes it panic or go outside either slice.
func Unpack(dst, packed []byte) error {
	var scratch [blockSize]byte
	for len(dst) >= wordSize {
		length := min(blockSize, len(dst)&^(wordSize-1))
		size, err := unpackBlock(dst[:length], packed, &scratch)
		if err != nil {
			return err
		}
		dst, packed = dst[length:], packed[size:]
	}
	switch {
	case len(packed) < len(dst):
		return errTruncated
	case len(packed) > len(dst):
		return errTrailing
	}
	copy(dst, packed)
	return nil
}

// unpackBlock fills block from the start of packed, and returns how many bytes it has used.
func unpackBlock(block, packed []byte, scratch *[blockSize]byte) (size int, err error) {
	if len(packed) == 0 {
		return 0, errTruncated
	}
	enc, sparse := encoding(packed[0]&^hasBitmap), packed[0]&hasBitmap != 0
	if enc > whole || enc == allZero && sparse {
		return 0, errMode
	}
	words, header := block, 1
	if sparse {
		header += bitmapSize(block)
		if header > len(packed) {
			return 0, errTruncated
		}
		if used := len(block) / wordSize % 8; used != 0 && packed[header-1]>>used != 0 {
			return 0, errBitmap
		}
		words = scratch[:countBits(packed[1:header])*wordSize]
	}
	size = header + len(words)/wordSize*enc.width()
	if size > len(packed) {
		return 0, errTruncated
	}
	switch enc {
	case allZero:
		clear(words)
	case whole:
		copy(words, packed[header:size])
	default:
		if !widen(enc, words, packed[header:size]) {
			return 0, errNaN
		}
	}
	if sparse {
		expand(block, packed[1:header], scratch[:len(block)])
	}
	return size, nil
}

func bitmapSize(block []byte) int { return (len(block)/wordSize + 7) / 8 }

func countBits(bitmap []byte) (n int) {
	for ; len(bitmap) >= 8; bitmap = bitmap[8:] {
		n += bits.OnesCount64(binary.LittleEndian.Uint64(bitmap))
	}
	for _, b := range bitmap {
		n += bits.OnesCount8(b)
	}
	return n
}
