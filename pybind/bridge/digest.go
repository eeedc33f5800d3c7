package bridge

import (
	"encoding/binary"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// copyStep is so small that the hash reads from the cache what the copy has just written.
const copyStep = 64 << 10

// piece is a row of the table that _checkpoint/pieces.py makes. Its memory is Python's, and is never empty.
type piece struct {
	source, target uintptr // there is no copy if the target is 0
	size           int
	digest         [16]byte
}

// Digest fills in the XXH3-128 digest of each piece in a table, and copies those that have a target.
func Digest(table, count int64) {
	hasher := xxh3.New()
	pieces := unsafe.Slice((*piece)(unsafe.Add(nil, table)), count)
	for i := range pieces {
		p := &pieces[i]
		source := unsafe.Slice((*byte)(unsafe.Add(nil, p.source)), p.size)
		var sum xxh3.Uint128
		if p.target == 0 {
			sum = xxh3.Hash128(source)
		} else {
			// The copy is hashed and not the source, which another thread may be changing.
			hasher.Reset()
			for target := unsafe.Slice((*byte)(unsafe.Add(nil, p.target)), p.size); len(target) > 0; {
				n := copy(target[:min(copyStep, len(target))], source)
				_, _ = hasher.Write(target[:n])
				source, target = source[n:], target[n:]
			}
			sum = hasher.Sum128()
		}
		binary.BigEndian.PutUint64(p.digest[:], sum.Hi)
		binary.BigEndian.PutUint64(p.digest[8:], sum.Lo)
	}
}
