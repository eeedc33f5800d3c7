package judge

import (
	"time"

	"silvic-net/engine/internal/wire"
)

// A roll call only passes along the ring, so it cannot tell a rank that is cut off from one whose two sides of the ring have
// both failed. A rank whose neighbour's host is silent therefore asks the ranks behind it for a second opinion. They dial that
// neighbour, and vouch for it if its host answers.
const (
	doubtAfter   = 600 * time.Millisecond // of silence, which is before any roll call gives up on a neighbour
	doubtEvery   = time.Second
	opinions     = 2 // the ranks that are asked
	vouchHoldsOn = 5 * doubtEvery / 2
)

func (m *Machine) seekSecondOpinion(conn Conn) {
	n := &m.neighbours[conn]
	if !m.config.RingOnly && m.at.Now >= n.nextDoubt {
		n.nextDoubt = m.at.Now + doubtEvery
		m.broadcast(wire.Doubt{Rank: n.rank, Asked: 1}, conn)
	}
}

func (m *Machine) giveOpinion(doubt wire.Doubt, source Conn) {
	if doubt.Rank == m.config.Rank {
		m.vouch(wire.Vouch{Rank: doubt.Rank}, noConn)
		return
	}
	if doubt.Rank < len(m.config.Roster) && !m.closed && !m.probing[doubt.Rank] {
		m.probing[doubt.Rank], m.out.Dials = true, append(m.out.Dials, Dial{Rank: doubt.Rank, Probe: true, Doubted: forOpinion})
	}
	if doubt.Asked++; doubt.Asked <= opinions {
		m.broadcast(doubt, source)
	}
}

// voucher is the latest word on a rank.
type voucher struct {
	wire.Vouch
	until time.Duration
}

func (m *Machine) vouch(word wire.Vouch, source Conn) {
	if last, known := m.vouched[word.Rank]; !known || last.until-m.at.Now < vouchHoldsOn-doubtEvery/2 {
		m.vouched[word.Rank] = voucher{word, m.at.Now + vouchHoldsOn}
		m.broadcast(word, source)
	}
}

func (m *Machine) vouchFor(rank int) (word wire.Vouch, holds bool) {
	return m.vouched[rank].Vouch, m.at.Now < m.vouched[rank].until
}
