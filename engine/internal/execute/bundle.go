package execute

import "slices"

// bundle lays small arrays of one element size out in one buffer, in which chunk c holds chunk c of each. So an allreduce
// of the buffer folds each element in the order that it would have in its own array.
type bundle struct {
	size, chunks int
	arrays       []bundled
	length       int   // in bytes
	starts       []int // the first element of each chunk, and then the number of elements
	cursors      []int // by chunk
}

// bundled is an array, and how it is cut.
type bundled struct {
	data   []byte
	short  int // elements in a chunk
	longer int // how many chunks, from the first on, have one more
}

// reset empties the bundle, and lets go of its arrays.
func (b *bundle) reset(size, chunks int) {
	clear(b.arrays)
	b.size, b.chunks, b.arrays, b.length = size, chunks, b.arrays[:0], 0
}

func (b *bundle) add(data []byte) {
	b.arrays, b.length = append(b.arrays, bundled{data: data}), b.length+len(data)
}

// cut finds where the chunks start, and reports whether that is as it was at the last cut.
func (b *bundle) cut() (same bool) {
	// withLonger counts the arrays by their number of longer chunks.
	withLonger, short := slices.Grow(b.cursors[:0], b.chunks)[:b.chunks], 0
	clear(withLonger)
	for i := range b.arrays {
		a := &b.arrays[i]
		count := uint32(len(a.data)) / uint32(b.size) // a 64-bit division is much slower on some CPUs
		a.short, a.longer = int(count/uint32(b.chunks)), int(count%uint32(b.chunks))
		short += a.short
		withLonger[a.longer]++
	}
	if same = len(b.starts) == b.chunks+1; !same {
		b.starts = make([]int, b.chunks+1)
	}
	longer := len(b.arrays)
	for c, count := range withLonger {
		longer -= count
		end := b.starts[c] + short + longer
		same, b.starts[c+1] = same && b.starts[c+1] == end, end
	}
	b.cursors = withLonger
	return same
}

type copyDirection bool

const copyIn, copyOut copyDirection = true, false

func (d copyDirection) copy(staged, array []byte) {
	if d == copyIn {
		copy(staged, array)
	} else {
		copy(array, staged)
	}
}

// copy moves the arrays into the buffer, or back. A bundle of several chunks must have been cut.
func (b *bundle) copy(direction copyDirection, staged []byte) {
	if b.chunks == 1 {
		for i := range b.arrays {
			data := b.arrays[i].data
			direction.copy(staged, data)
			staged = staged[len(data):]
		}
		return
	}
	cursors, size := b.cursors, b.size
	for c := range cursors {
		cursors[c] = b.starts[c] * size
	}
	for i := range b.arrays {
		a := &b.arrays[i]
		data, length := a.data, (a.short+1)*size
		for c := 0; len(data) > 0; c++ {
			if c == a.longer {
				length -= size
			}
			direction.copy(staged[cursors[c]:], data[:length])
			data, cursors[c] = data[length:], cursors[c]+length
		}
	}
}
