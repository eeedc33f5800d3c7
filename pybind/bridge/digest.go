package bridge

import (
	"encoding/binary"
	"unsafe"

	"github.com/zeebo/xxh3"
)

// piece is a row of the table that _checkpoint/pieces.py makes. Its memory is Python's, and is never empty.
type piece struct {
	source, target uintptr // there is no copy if the target is 0
	size           int
	digest         [16]byte
}

// Digest fills in the XXH3-128 digest of each piece in a table, and copies those that have a target.
func Digest(table, count int64) {
	pieces := unsafe.Slice((*piece)(unsafe.Add(nil, table)), count)
	for i := range pieces {
		p := &pieces[i]
		source := unsafe.Slice((*byte)(unsafe.Add(nil, p.source)), p.size)
		if p.target != 0 {
			// The copy is hashed while it is in cache, and not the source, which another thread may be changing.
			target := unsafe.Slice((*byte)(unsafe.Add(nil, p.target)), p.size)
			copy(target, source)
			source = target
		}
		sum := xxh3.Hash128(source)
		binary.BigEndian.PutUint64(p.digest[:], sum.Hi)
		binary.BigEndian.PutUint64(p.digest[8:], sum.Lo)
	}
}
