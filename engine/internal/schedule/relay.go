package schedule

// team is some consecutive ranks. The world is cut into about as many teams as each has ranks.
type team struct{ first, size int }

func teamCount(world int) int { return ceilRoot(world, 2) }

func (b *Builder) team(index, count int) team {
	first := index * b.World / count
	return team{first, (index+1)*b.World/count - first}
}

// reduceByRelays does what reduceDirectly does in two stages, on links to about twice the square root of the ranks.
//
// Every rank sends each team the chunks that its ranks own, through one of them: rank r's relay is member r mod size.
// A relay then sends each member of its team the pieces that it holds of that member's chunk. Only data moves, so the
// owner has every rank's piece to fold in order.
func (b *Builder) reduceByRelays(start foldStart, to Span) {
	b.greet()
	b.stage(0)
	teams, ours := teamCount(b.World), team{}
	for i := range teams {
		t := b.team((b.Rank/teams+i)%teams, teams)
		if t.first <= b.Rank && b.Rank < t.first+t.size {
			ours = t
		}
		if relay := t.first + b.Rank%t.size; relay != b.Rank {
			b.send(relay, b.chunks(t.first, t.first+t.size).in(In))
		}
	}
	// sourcesBefore counts the ranks whose relay is an earlier member of our team.
	sourcesBefore := func(member int) int { return member*(b.World/ours.size) + min(member, b.World%ours.size) }
	self, row, own := b.Rank-ours.first, b.chunks(ours.first, ours.first+ours.size), b.chunk(b.Rank)
	rows := sourcesBefore(self+1) - sourcesBefore(self)
	columnsAt, piecesAt := rows*row.length, 2*rows*row.length
	for i := range rows {
		if source, place := self+i*ours.size, (Span{Scratch, i * row.length, row.length}); source == b.Rank {
			b.copy(row.in(In), place)
		} else {
			b.receive(source, place)
		}
	}

	column := func(member int) Span {
		chunk := b.chunk(ours.first + member)
		if member == self {
			return Span{Scratch, piecesAt + sourcesBefore(self)*own.length, rows * own.length}
		}
		return Span{Scratch, columnsAt + rows*(chunk.offset-row.offset), rows * chunk.length}
	}
	for member := range ours.size {
		chunk, at := b.chunk(ours.first+member), column(member).Offset
		for i := range rows {
			b.copy(chunk.shift(i*row.length-row.offset).in(Scratch), Span{Scratch, at + i*chunk.length, chunk.length})
		}
	}
	b.stage(0)
	for i := range ours.size {
		if member := (self + i) % ours.size; member != self {
			b.send(ours.first+member, column(member))
		}
		if i != self {
			b.receive(ours.first+i, Span{Scratch, piecesAt + sourcesBefore(i)*own.length, (sourcesBefore(i+1) - sourcesBefore(i)) * own.length})
		}
	}

	piece := func(i int) Span {
		source := b.rank(int(start) + i)
		return Span{Scratch, piecesAt + (sourcesBefore(source%ours.size)+source/ours.size)*own.length, own.length}
	}
	sum, running := piece(0), b.running(to, piecesAt+b.World*own.length)
	for i := 1; i < b.World-1; i++ {
		b.fold(sum, piece(i), running)
		sum = running
	}
	b.fold(sum, piece(b.World-1), to)
}
