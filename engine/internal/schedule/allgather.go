package schedule

func (b *builder) allgatherBytes() {
	b.copy(Span{Buffer: In}, Span{Blocks, 0, 1})
	b.circulate(Blocks, 1)
}

// circulate fills a buffer with one slot from each rank. Slot 0 is this rank's own, and slot i that of the rank i
// places before it.
func (b *builder) circulate(buffer Buffer, slot int) {
	for hop := range b.World - 1 {
		b.stage(0)
		b.send(b.rank(1), Span{buffer, hop * slot, slot})
		b.receive(b.rank(-1), Span{buffer, (hop + 1) * slot, slot})
	}
}
