package judge

import (
	"slices"

	"silvic-net/engine/internal/wire"
)

// Post ends the group, from the notice's turn on.
func (m *Machine) Post(at Moment, notice wire.Notice) {
	m.at = at
	notice.Text = wire.Clip(notice.Text)
	m.spread(notice, noConn)
}

// Verdict returns the notice that fails a turn, if there is one: the earliest to arrive of those for the lowest turn.
func (m *Machine) Verdict(turn uint64) (verdict wire.Notice, found bool) {
	for _, n := range m.notices {
		if n.Turn <= turn && (!found || n.Turn < verdict.Turn) {
			verdict, found = n, true
		}
	}
	return verdict, found
}

// spread records a notice and passes it on, unless it says nothing new. Notices keep their order on every path, so
// a cause reaches each rank before the departures that it brings about.
func (m *Machine) spread(notice wire.Notice, source Conn) {
	// Nobody can have completed a turn that this rank has not started. The source has yet to learn that.
	if limit := m.at.Position.Turn + 1; notice.Turn > limit {
		notice.Turn, source = limit, noConn
	}
	known := m.indexOfNotice(notice.Culprit)
	if m.closed || known >= 0 && m.notices[known].Turn <= notice.Turn {
		return
	}
	if known >= 0 {
		m.notices = slices.Delete(m.notices, known, known+1)
	}
	m.notices = append(m.notices, notice)
	m.broadcast(notice, source)
	m.out.NewNotice = true
	m.onEvidence()
}

// indexOfNotice finds the notice that names a rank, or returns -1.
func (m *Machine) indexOfNotice(culprit int) int {
	return slices.IndexFunc(m.notices, func(n wire.Notice) bool { return n.Culprit == culprit })
}

// Names reports whether any notice, for whatever turn, names a rank.
func (m *Machine) Names(rank int) bool { return m.indexOfNotice(rank) >= 0 }
