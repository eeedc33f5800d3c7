package judge

import (
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// A notice may spare the call in progress, since the rank that it names may have finished that call. But the call is spared
// only while it can still complete. It may be waiting for a frozen rank whose neighbours have left over the fault, so that
// nobody reports its silence any more. So a rank that waits in a spared call asks the peers that it waits for whether they
// are there.
const (
	askAfter     = 100 * time.Millisecond // without progress; and again, after an answer
	answerWithin = 500 * time.Millisecond // and roundTripsToAnswer more
	// roundTripsToAnswer allows for a connection and a whole handshake.
	roundTripsToAnswer = 6
	// lastBytesWithin is how long the bytes of a rank that has gone may take to arrive.
	lastBytesWithin = 5 * time.Second
)

// lifeSign is what is known of one such peer.
type lifeSign struct {
	awaited bool
	since   time.Duration // the question, or else the answer
}

// waitsDespiteFault reports whether this rank is in a call that a fault may have spared.
func (m *Machine) waitsDespiteFault() bool {
	_, failed := m.Fault()
	return failed && m.at.Position.Inside && !m.closed
}

func (m *Machine) reviewSparedCall() {
	p := &m.at.Position
	if _, doomed := m.Verdict(p.Turn); doomed || !p.Inside || p.Blocked < askAfter {
		return
	}
	fault, failed := m.Fault()
	for _, peer := range [...]int{p.Awaits, p.SendsTo} {
		switch notice, named := m.Naming(peer); {
		case peer == wire.Nobody:
		case named && notice.Departure != wire.Stayed:
			if p.Blocked >= lastBytesWithin {
				m.failUnfinished(m.faultOr(failure.Missed(notice)))
			}
		case failed && !m.showsLife(peer):
			m.failUnfinished(fault)
		}
	}
}

// showsLife reports false once a peer has left a question unanswered for too long.
func (m *Machine) showsLife(peer int) bool {
	sign, asked := m.lifeSigns[peer]
	if !sign.awaited && (!asked || m.at.Now-sign.since >= askAfter) {
		sign = lifeSign{true, m.at.Now}
		m.lifeSigns[peer], m.out.Dials = sign, append(m.out.Dials, Dial{Rank: peer, Probe: true, Doubted: forLifeSign})
	}
	return !sign.awaited || m.at.Now-sign.since < answerWithin+roundTripsToAnswer*m.roundTrip
}
