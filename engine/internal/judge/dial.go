package judge

import (
	"errors"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// Dial asks for a control connection, or for a probe that only shows whether a rank is there.
type Dial struct {
	Rank  int
	Probe bool
	// Doubted is the connection that has ended or gone silent. It is negative for any other dial.
	Doubted Conn
}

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
		Damaged{n.rank, err}.apply(m)
	case errors.Is(err, wire.ErrMalformed):
		m.lose(conn, failure.SentGarbage.With(n.rank, err))
	case !n.shared && n.side == Previous: // it was dialling round a gap, and may have given up
		m.part(conn)
	default:
		n.ended = true
		m.doubt(conn)
	}
}

// lose names a neighbour as dead. It may have finished its work first, so the notice spares the turn that this rank last
// started.
func (m *Machine) lose(conn Conn, how wire.Fact) {
	m.part(conn)
	m.failLater(failure.Gone(m.neighbours[conn].rank, wire.Died, how))
}

// doubt dials a neighbour. Only the end that made the connection makes the new one.
func (m *Machine) doubt(conn Conn) {
	n := &m.neighbours[conn]
	if !n.dialling {
		n.dialling, m.out.Dials = true, append(m.out.Dials, Dial{n.rank, n.side == Previous, conn})
	}
}

// Dialled is the end of a dial, and follows any Attach that came of it.
type Dialled struct {
	Dial
	Err     error         // or nil, if the rank has answered
	Gone    bool          // the error proves that the rank has left the group
	GoneFor time.Duration // for at least so long, if the proof has taken time
}

func (e Dialled) apply(m *Machine) {
	switch {
	case e.Doubted == forOpinion:
		if delete(m.probing, e.Rank); e.Err == nil || e.Gone {
			m.vouch(wire.Vouch{Rank: e.Rank, Gone: e.Gone}, noConn)
		}
	case e.Doubted == forLifeSign && e.Err == nil:
		m.lifeSigns[e.Rank] = lifeSign{since: m.at.Now}
	case e.Doubted == noConn && e.Gone:
		m.skip(e.Rank, failure.Vanished.With(e.Rank, e.Err))
	case e.Doubted == noConn && e.Err != nil:
		m.skip(e.Rank, failure.Unreached.With(m.config.Rank, e.Rank))
	case e.Doubted >= 0:
		m.settleDoubt(e)
	}
}

func (m *Machine) settleDoubt(e Dialled) {
	n := &m.neighbours[e.Doubted]
	n.dialling = false
	switch _, left := m.Left(n.rank); {
	case left && n.ended:
		m.part(e.Doubted)
	case !e.Gone || n.gone || !n.ended && m.at.Now-n.lastHeard <= minPatience:
	case n.wasCutOff && m.at.Now-e.GoneFor-n.lastHeard > min(minPatience, m.config.Heartbeat):
		// It may have left over another rank's fault, and its notice been lost.
		m.part(e.Doubted)
		m.failLater(failure.New(wire.PeerLost, wire.Nobody, failure.WentUnheard.With(n.rank, m.config.Rank)))
	case n.shared:
		m.lose(e.Doubted, failure.Exited.With(n.rank))
	default: // it closed its group during a dial round a gap, and never had this connection
		m.part(e.Doubted)
		m.skip(n.rank, failure.Vanished.With(n.rank, e.Err))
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
	if m.config.RingOnly || !m.formed || m.closed || m.neighbourOn(Next) != noConn {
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
func (m *Machine) skip(rank int, why wire.Fact) {
	m.gap.dialling = false
	m.failLater(failure.Gone(rank, wire.Left, why))
	m.dialAfterGap()
}
