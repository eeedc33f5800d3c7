package schedule

const (
	// MaxUncollected is how many frames may await their Collect. A queue between two ranks holds far more, so none is
	// overwritten meanwhile.
	MaxUncollected = 4
	slotSize       = 64 << 10
	// slotsPerRound keeps a round short, and still lets most calls repeat the one that is cached.
	slotsPerRound = 64
)

// allreduceByWriteBack is for two ranks that share memory. Each folds one half, and leaves the result in the slots that
// it has just read, where the other collects it. So half as many bytes pass through a queue as in an exchange.
func (b *Builder) allreduceByWriteBack() {
	half := (b.Count + 1) / 2 * b.Size
	halves := [2]extent{{0, half}, {half, b.whole().length - half}}
	own, other := halves[b.Rank], halves[1-b.Rank]
	s := slicer{first: b.index * slotsPerRound, bytes: slotSize}
	left := (half+s.bytes-1)/s.bytes - s.first
	slots, peer := min(left, slotsPerRound), b.rank(1)
	b.more = left > slots

	var collected [slotsPerRound]int // the steps that are done by then
	for slot := range slots + 1 {
		if slot < slots {
			send := Send{Peer: peer, From: s.cut(other, slot).in(In)}
			if slot >= MaxUncollected {
				send.After = collected[slot-MaxUncollected]
			}
			part := s.cut(own, slot)
			b.Sends = append(b.Sends, send)
			b.Steps = append(b.Steps, Step{Action: FoldBack, Peer: peer, From: Span{Length: part.length}, With: part.in(In), To: part.in(Out)})
		}
		if slot > 0 { // a slot behind, which gives the peer time to fold it
			b.Steps = append(b.Steps, Step{Action: Collect, Peer: peer, To: s.cut(other, slot-1).in(Out), After: slot})
			collected[slot-1] = len(b.Steps)
		}
	}
}
