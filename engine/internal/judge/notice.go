package judge

import (
	"slices"

	"silvic-net/engine/internal/wire"
)

// Every notice that starts at this rank does so in failFrom.

// failAll spares no call, since a rank that is stuck in an earlier one than this rank's would otherwise wait on.
func (m *Machine) failAll(notice wire.Notice) { m.failFrom(0, notice) }

// failUnfinished fails the calls that this rank will now not complete. It has done its part in the earlier ones.
func (m *Machine) failUnfinished(notice wire.Notice) { m.failFrom(m.at.Position.Unfinished(), notice) }

// failLater spares the call that this rank last started too, since a rank that has gone may have completed it.
func (m *Machine) failLater(notice wire.Notice) { m.failFrom(m.at.Position.Turn+1, notice) }

func (m *Machine) failFrom(turn uint64, notice wire.Notice) {
	notice.Turn = turn
	m.spread(notice, noConn)
}

// faultOr returns the first fault if there is one, since that explains whatever follows it.
func (m *Machine) faultOr(notice wire.Notice) wire.Notice {
	if fault, failed := m.Fault(); failed {
		return fault
	}
	return notice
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

// Fault returns the earliest notice, for whatever turn, that tells of more than a rank that closed its group.
func (m *Machine) Fault() (wire.Notice, bool) {
	return m.find(func(n wire.Notice) bool { return n.Departure != wire.Left })
}

// Left returns the notice that a rank has closed its group.
func (m *Machine) Left(rank int) (wire.Notice, bool) {
	return m.find(func(n wire.Notice) bool { return n.Departure == wire.Left && n.Culprit == rank })
}

// Naming returns the earliest notice, for whatever turn, that names a rank.
func (m *Machine) Naming(rank int) (wire.Notice, bool) {
	return m.find(func(n wire.Notice) bool { return n.Culprit == rank })
}

func (m *Machine) find(matches func(wire.Notice) bool) (wire.Notice, bool) {
	if i := slices.IndexFunc(m.notices, matches); i >= 0 {
		return m.notices[i], true
	}
	return wire.Notice{}, false
}

// spread records a notice and passes it on, unless it says nothing new. Notices keep their order on every path, so
// a cause reaches each rank before the departures that it brings about.
func (m *Machine) spread(notice wire.Notice, source Conn) {
	// Nobody can have completed a turn that this rank has not started. The source has yet to learn that.
	if limit := m.at.Position.Turn + 1; notice.Turn > limit {
		notice.Turn, source = limit, noConn
	}
	known := slices.IndexFunc(m.notices, func(n wire.Notice) bool {
		return n.Culprit == notice.Culprit && n.Departure == notice.Departure
	})
	if m.closed || known >= 0 && m.notices[known].Turn <= notice.Turn {
		return
	}
	if known >= 0 {
		m.notices = slices.Delete(m.notices, known, known+1)
	}
	m.notices = append(m.notices, notice)
	m.broadcast(notice, source)
	m.out.Notices, m.nextReview = append(m.out.Notices, notice), m.at.Now
}
