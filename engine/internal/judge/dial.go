package judge

import (
	"errors"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// Reach says whom a Machine may dial.
type Reach uint8

// The reaches. Without a dial to tell them apart, a connection that ends counts as a death.
const (
	NoRank Reach = iota
	NextRank
	AnyRank
)

// Dial asks for a control connection, or for a probe that only shows whether a rank is there.
type Dial struct {
	Rank  int
	Probe bool
	// Doubted is the connection that has ended or gone silent. It is negative for a dial round a gap.
	Doubted Conn
}

// AllowDials follows set-up.
func (m *Machine) AllowDials(reach Reach) { m.reach = reach }

// Disconnected handles the end of a control connection. Without a goodbye, either the neighbour has died or the link has
// failed. A dial shows which.
func (m *Machine) Disconnected(at Moment, conn Conn, err error) {
	m.at = at
	n := &m.neighbours[conn]
	_, left := m.Left(n.rank)
	switch {
	case n.gone:
	case left || n.side == Aside:
		m.part(conn)
	case errors.Is(err, wire.ErrDamaged):
		m.part(conn)
		m.spread(failure.Damaged(n.rank, m.config.Rank, err), noConn)
	case errors.Is(err, wire.ErrMalformed):
		m.lose(conn, failure.SentGarbage.With(n.rank, err))
	case !n.shared: // the other end closed its group during a dial round a gap, and never had this connection
		if m.part(conn); n.side == Next {
			m.skip(n.rank, errors.New("it hung up"))
		}
	case m.reach == NoRank:
		m.lose(conn, failure.Exited.With(n.rank))
	default:
		n.ended = true
		m.doubt(conn)
	}
}

// lose names a neighbour as dead. It may have finished its work first, so the notice spares the turn that this rank last
// started.
func (m *Machine) lose(conn Conn, how wire.Fact) {
	m.part(conn)
	notice := failure.Gone(m.neighbours[conn].rank, wire.Died, how)
	notice.Turn = m.at.Position.Turn + 1
	m.spread(notice, noConn)
}

// doubt dials a neighbour. Only the end that made the connection makes the new one.
func (m *Machine) doubt(conn Conn) {
	n := &m.neighbours[conn]
	if !n.dialling && !m.closed && (m.reach == AnyRank || m.reach == NextRank && n.side == Next) {
		n.dialling, m.out.Dials = true, append(m.out.Dials, Dial{n.rank, n.side == Previous, conn})
	}
}

// Dialled reports the end of a dial, after any Attach that came of it.
func (m *Machine) Dialled(at Moment, dial Dial, refused bool, err error) {
	m.at = at
	if dial.Doubted == noConn {
		if err != nil {
			m.skip(dial.Rank, err)
		}
		return
	}
	n := &m.neighbours[dial.Doubted]
	n.dialling = false
	if _, left := m.Left(n.rank); left && n.ended {
		m.part(dial.Doubted)
	} else if refused && !n.gone && (n.ended || at.Now-n.lastHeard > minPatience) {
		m.lose(dial.Doubted, failure.Exited.With(n.rank))
	}
}

// closeGapAfter spares a job whose ranks all finish at about the same time from dialling at all.
const closeGapAfter = 200 * time.Millisecond

// gap is the place in the ring that the next rank leaves when it closes its group. The others may go on exchanging
// messages, so this rank dials the first one after the gap.
type gap struct {
	dialling bool
	since    time.Duration // when it opened, or when the last dial began
}

// afterGap returns the rank to dial, if there is a gap to close.
func (m *Machine) afterGap() (rank int, found bool) {
	if m.reach != AnyRank || m.closed || m.neighbourOn(Next) != noConn {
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
		m.out.Dials = append(m.out.Dials, Dial{Rank: rank, Doubted: noConn})
	}
}

// skip follows a dial round a gap that failed. The rank may have closed at the same time as its neighbours, so that its
// notice was lost. It therefore counts as having left, which fails only those who need it.
func (m *Machine) skip(rank int, err error) {
	notice := failure.Gone(rank, wire.Left, failure.Vanished.With(rank, err))
	notice.Turn, m.gap.dialling = m.at.Position.Turn+1, false
	m.spread(notice, noConn)
	m.dialAfterGap()
}
