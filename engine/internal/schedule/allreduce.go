package schedule

// Allreduce reduces In into Out, which may be the same memory.
func Allreduce(b *Builder) {
	if b.World == 1 {
		b.foldAlone()
		return
	}
	plan := b.planAllreduce()
	switch {
	case plan.reduction == writtenBack:
		b.allreduceByWriteBack()
	case plan.reduction == gathered && b.World == 2:
		b.allreduceByExchange()
	case plan.reduction == gathered:
		b.allreduceByGather(plan.route)
	default:
		b.allreduceByChunks(plan)
	}
}

// foldAlone is a reduction over one rank. The call's plan gives it an operator for which x op x is x, so that this
// copies the input and makes its NaNs canonical.
func (b *Builder) foldAlone() {
	s := b.slices(b.whole().length, b.ringSlice())
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		b.fold(part.in(In), part.in(In), part.in(Out))
	}
}

// allreduceByExchange is the gather path for two ranks. Operators commute, so both chunks fold in one operation.
func (b *Builder) allreduceByExchange() {
	s := b.slices(b.whole().length, b.ringSlice())
	for lane := range s.lanes {
		part := s.cut(b.whole(), lane)
		b.stage(lane)
		b.send(b.rank(1), part.in(In))
		b.stage(lane)
		b.receiveFold(b.rank(1), part.length, part.in(In), part.in(Out))
	}
}

// allreduceByChunks leaves each rank with one reduced chunk, and then shares the chunks out.
func (b *Builder) allreduceByChunks(plan allreducePlan) {
	reduced := payload{kind: chunks, slicer: unsliced}
	if plan.reduction != relayed {
		reduced.slicer = b.chunkSlices(plan.reduction == roundTheRing && plan.route == ring)
	}
	switch plan.reduction {
	case direct:
		b.reduceDirectly(reduced.slicer, ownFirst, 0)
	case relayed:
		b.reduceByRelays(ownFirst, b.chunk(b.Rank).in(Out))
	default:
		b.reduceChunksByRing(reduced.slicer)
		reduced.ahead = 1
	}
	b.share(plan.route, reduced)
}

// reduceChunksByRing passes each running fold from rank to rank, until rank r holds chunk r+1.
func (b *Builder) reduceChunksByRing(s slicer) {
	b.foldRoundTheRing(s, 0, func(hop, lane int, part extent) Span {
		if hop == b.lastHop() {
			return part.in(Out)
		}
		return b.running(part.in(Out), b.hopOffset(s, hop, lane))
	})
}

// allreduceByGather brings every rank's whole buffer to each leader, who folds them in the ring's order.
func (b *Builder) allreduceByGather(r route) {
	u, size := b.units(r), b.whole().length
	buffers := payload{kind: slots, slicer: unsliced, buffer: Scratch, slot: size}
	b.copy(b.whole().in(In), b.whole().in(Scratch))
	b.collect(&u, &buffers)
	b.exchange(&u, r, &buffers)
	if b.stage(0); u.leads() {
		of := func(rank int, e extent) Span {
			return e.shift(wrap(u.here-u.positionOf(rank), b.World) * size).in(Scratch)
		}
		if b.Widens {
			for start := 0; start < size; start += b.wideTile() {
				b.foldGatheredWide(of, extent{start, min(b.wideTile(), size-start)})
			}
		} else {
			b.foldGathered(of)
		}
	}
	b.distribute(&u, &payload{kind: result, slicer: unsliced})
}

// foldGathered folds all ranks' buffers into Out. of says where a part of a rank's buffer lies.
//
// Going twice round the ring, rank r first opens chunk r and joins the chunks before it, and then joins the chunks
// after it. That takes three operations a rank, where folding chunk by chunk would take World.
func (b *Builder) foldGathered(of func(rank int, e extent) Span) {
	for rank := range b.World {
		before := b.chunks(0, rank)
		b.fold(before.in(Out), of(rank, before), before.in(Out))
		b.copy(of(rank, b.chunk(rank)), b.chunk(rank).in(Out))
	}
	for rank := range b.World - 1 {
		after := b.chunks(rank+1, b.World)
		b.fold(after.in(Out), of(rank, after), after.in(Out))
	}
}

// foldGatheredWide does the same for one tile of a call that widens, whose running folds lie after the gathered buffers.
// In each turn, a rank is the second in the fold of one chunk, the last in that of another, and joins those between.
func (b *Builder) foldGatheredWide(of func(rank int, e extent) Span, tile extent) {
	running := func(e extent) Span { return b.running(e.in(Out), b.World*b.whole().length+2*(e.offset-tile.offset)) }
	for turn := 1; turn <= 2*b.World-2; turn++ {
		rank, opened, ended := wrap(turn, b.World), turn-1, turn-b.World+1
		if opened < b.World {
			e := b.chunk(opened).within(tile)
			b.fold(of(opened, e), of(rank, e), running(e))
		}
		between := b.chunks(max(ended+1, 0), min(opened, b.World)).within(tile)
		b.fold(running(between), of(rank, between), running(between))
		if ended >= 0 {
			e := b.chunk(ended).within(tile)
			b.fold(running(e), of(rank, e), e.in(Out))
		}
	}
}
