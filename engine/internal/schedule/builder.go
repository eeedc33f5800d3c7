package schedule

// Builder appends transfers to a round.
//
// Transfers come in stages, and each waits for the previous stage of its lane: a send for the steps that produced
// its data, and a step for the sends that still read what it overwrites. Lanes do not wait for each other.
type Builder struct {
	*Round
	*Topology
	*Call
	index int
	more  bool

	lane  int
	after mark
	ends  [maxLanes + 1]mark // the last is for the greeting, which no lane waits for
}

type mark struct{ sends, steps int }

// stage opens the next stage of a lane.
func (b *Builder) stage(lane int) {
	b.lane, b.after = lane, b.ends[lane]
}

// alongside opens a stage of a lane that waits for nothing, since it touches nothing that earlier ones do.
func (b *Builder) alongside(lane int) { b.lane, b.after = lane, mark{} }

type direction bool

const outgoing, incoming direction = true, false

func (b *Builder) transfer(way direction, peer int, s Span) {
	if way == outgoing {
		b.send(peer, s)
	} else {
		b.receive(peer, s)
	}
}

func (b *Builder) send(peer int, from Span) {
	b.Sends = append(b.Sends, Send{Peer: peer, From: from, After: b.after.steps})
	b.ends[b.lane].sends = len(b.Sends)
}

func (b *Builder) step(s Step) {
	s.After = b.after.sends
	b.Steps = append(b.Steps, s)
	b.ends[b.lane].steps = len(b.Steps)
}

func (b *Builder) receive(peer int, to Span) { b.step(Step{Action: Copy, Peer: peer, To: to}) }

func (b *Builder) receiveFold(peer, length int, with, to Span) {
	b.step(Step{Action: Fold, Peer: peer, From: Span{Length: length}, With: with, To: to})
}

func (b *Builder) copy(from, to Span) {
	if to.Length > 0 {
		b.step(Step{Action: Copy, Peer: Local, From: from, To: to})
	}
}

func (b *Builder) fold(with, from, to Span) {
	if to.Length > 0 {
		b.step(Step{Action: Fold, Peer: Local, With: with, From: from, To: to})
	}
}

// greet opens a call whose data does not start with the neighbours, by an empty frame to the next rank. It does
// nothing if the call is open already.
func (b *Builder) greet() {
	if b.index == 0 && len(b.Sends) == 0 {
		b.alongside(maxLanes)
		b.send(b.rank(1), Span{})
		b.receive(b.rank(-1), Span{})
	}
}

// extent is a range of bytes that has yet to be placed in a buffer.
type extent struct{ offset, length int }

func (e extent) in(buffer Buffer) Span { return Span{buffer, e.offset, e.length} }

func (e extent) shift(by int) extent { return extent{e.offset + by, e.length} }

// within is the part of an extent that lies in another.
func (e extent) within(other extent) extent {
	start := max(e.offset, other.offset)
	return extent{start, max(min(e.offset+e.length, other.offset+other.length)-start, 0)}
}

func (b *Builder) whole() extent { return extent{0, b.Count * b.Size} }

// ChunkStart is the first element of a chunk. The first count % world chunks are one element longer than the rest.
func ChunkStart(chunk, count, world int) int { return chunk*(count/world) + min(chunk, count%world) }

// chunks is the extent of chunks first to end-1.
func (b *Builder) chunks(first, end int) extent {
	if b.Starts != nil {
		starts := *b.Starts
		return extent{starts[first] * b.Size, (starts[end] - starts[first]) * b.Size}
	}
	start, stop := ChunkStart(first, b.Count, b.World), ChunkStart(end, b.Count, b.World)
	return extent{start * b.Size, (stop - start) * b.Size}
}

func (b *Builder) chunk(c int) extent { return b.chunks(c, c+1) }

func (b *Builder) longestChunk() int {
	longest := b.chunk(0).length
	for c := 1; c < b.World && b.Starts != nil; c++ {
		longest = max(longest, b.chunk(c).length)
	}
	return longest
}

// slicer cuts the part of any extent that this round moves.
type slicer struct{ lanes, first, bytes int }

// slices plans this round of a call whose longest extent has the given length.
func (b *Builder) slices(longest, bytes int) slicer {
	lanes := maxLanes
	if b.Hosts == nil {
		lanes = 1
	}
	unit := max(b.Size, b.Stride)
	s := slicer{first: b.index * lanes, bytes: max(bytes/unit, 1) * unit}
	left := max((longest+s.bytes-1)/s.bytes, 1) - s.first
	s.lanes, b.more = min(lanes, left), left > lanes
	return s
}

func (s slicer) cut(e extent, lane int) extent {
	start := min((s.first+lane)*s.bytes, e.length)
	return extent{e.offset + start, min(s.bytes, e.length-start)}
}

// width is how many times longer a running fold is than its inputs.
func (c *Call) width() int {
	if c.Widens {
		return 2
	}
	return 1
}

// running is where the running fold of a result is kept: in the result's own place if it fits, and otherwise at an
// offset into the scratch memory.
func (c *Call) running(result Span, offset int) Span {
	if c.Widens {
		return Span{Scratch, offset, 2 * result.Length}
	}
	return result
}

// hopOffset is where in the scratch memory a lane keeps a slice after some hop. It has two places: one is being sent
// while the other is written.
func (b *Builder) hopOffset(s slicer, hop, lane int) int {
	return (2*lane + hop%2) * b.width() * s.bytes
}
