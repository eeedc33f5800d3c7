package schedule

// ReduceScatter leaves block r, folded from rank r+1 round to r, in rank r's Out. It never writes to In.
func ReduceScatter(b *Builder) {
	if b.World == 1 {
		b.foldAlone()
		return
	}
	own := b.chunk(b.Rank)
	switch b.planReduceScatter() {
	case direct:
		b.reduceDirectly(b.chunkSlices(false), ownLast, -own.offset)
	case relayed:
		b.reduceByRelays(ownLast, Span{Out, 0, own.length})
	default:
		b.reduceScatterByRing(b.chunkSlices(true))
	}
}

func (b *Builder) reduceScatterByRing(s slicer) {
	b.foldRoundTheRing(s, -1, func(hop, lane int, part extent) Span {
		if hop == b.lastHop() {
			return part.shift(-b.chunk(b.Rank).offset).in(Out)
		}
		return Span{Scratch, b.hopOffset(s, hop, lane), b.width() * part.length}
	})
}

// foldStart is how far ahead of a chunk's owner its fold starts.
type foldStart int

const (
	ownFirst foldStart = 0 // as in an allreduce
	ownLast  foldStart = 1 // as in a reduce-scatter
)

// reduceDirectly has rank r fold chunk r by itself, from each rank's part in turn. That takes one stage, whatever the
// number of ranks. The result lies in Out, shifted from where the chunk lies in In.
func (b *Builder) reduceDirectly(s slicer, start foldStart, shift int) {
	// The previous rank's part is folded last. To take it first, into scratch, opens the call without a greeting. That
	// saves a frame and costs a copy, which pays unless frames go through shared memory.
	last := b.World - 1
	early := !b.Shared && last > 1
	if !early && last > 1 {
		b.greet()
	}
	for lane := range s.lanes {
		b.stage(lane)
		own := s.cut(b.chunk(b.Rank), lane)
		sum, to, kept := own.in(In), own.shift(shift).in(Out), Span{Scratch, lane * s.bytes, own.length}
		running := b.running(to, (s.lanes+2*lane)*s.bytes)
		if early {
			b.send(b.rank(1), s.cut(b.chunk(b.rank(1)), lane).in(In))
			b.receive(b.rank(-1), kept)
		}
		for distance := 1; distance <= last; distance++ {
			next := running
			if start == ownFirst && distance == last || start == ownLast && distance == 1 {
				next = to // which takes the result, or an input that is not folded yet
			}
			if early && distance == last {
				b.fold(sum, kept, next)
				sum = next
				break
			}
			b.send(b.rank(-distance), s.cut(b.chunk(b.rank(-distance)), lane).in(In))
			if start == ownLast && distance == 1 {
				b.receive(b.rank(1), next)
			} else {
				b.receiveFold(b.rank(distance), own.length, sum, next)
			}
			sum = next
		}
		if start == ownLast {
			b.fold(sum, own.in(In), to)
		}
	}
}
