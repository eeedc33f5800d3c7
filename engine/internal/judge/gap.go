package judge

import (
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// closeGapAfter spares a job whose ranks all finish at about the same time from dialling at all.
const closeGapAfter = 200 * time.Millisecond

// gap is the place in the ring that the next rank leaves when it closes its group. The others may go on exchanging
// messages, so this rank dials the first one after the gap.
type gap struct {
	mayClose bool
	dialling bool
	since    time.Duration // when it opened, or when the last dial began
}

// AllowDials lets the Machine ask for control connections. Any rank must be able to accept one.
func (m *Machine) AllowDials() { m.gap.mayClose = true }

// afterGap returns the rank to dial, if there is a gap to close.
func (m *Machine) afterGap() (rank int, found bool) {
	if !m.gap.mayClose || m.closed || m.neighbourOn(Next) != noConn {
		return 0, false
	}
	if _, failed := m.Fault(); failed {
		return 0, false
	}
	for rank = m.config.Rank; !found; {
		rank = (rank + 1) % len(m.config.Roster)
		_, left := m.Left(rank)
		found = !left || rank == m.config.Rank
	}
	return rank, rank != m.config.Rank
}

func (m *Machine) closeGap() {
	if !m.gap.dialling && m.at.Now-m.gap.since >= closeGapAfter {
		m.dialAfterGap()
	}
}

func (m *Machine) dialAfterGap() {
	if rank, found := m.afterGap(); found {
		m.gap.dialling, m.gap.since = true, m.at.Now
		m.out.Dials = append(m.out.Dials, rank)
	}
}

// Unanswered reports that a dial failed. The rank may have closed at the same time as its neighbours, so that its notice
// was lost. It therefore counts as having left, which fails only those who need it.
func (m *Machine) Unanswered(at Moment, rank int, reason string) {
	m.at, m.gap.dialling = at, false
	notice := failure.Gone(rank, wire.Left, failure.Vanished.With(rank, reason))
	notice.Turn = at.Position.Turn + 1
	m.spread(notice, noConn)
	m.dialAfterGap()
}
