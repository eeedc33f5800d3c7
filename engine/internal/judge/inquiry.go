package judge

import (
	"fmt"
	"math"
	"time"

	"silvic-net/engine/internal/wire"
)

// How long an inquiry waits for the evidence that would settle it.
const (
	causeWithin       = time.Second           // a notice that explains a broken link
	betterCauseWithin = 25 * time.Millisecond // the same, when a fault is already known for a later turn
	lateRanksWithin   = 3 * time.Second       // the calls of ranks that have yet to start theirs, after a mismatch
	minAnswerWithin   = 250 * time.Millisecond
	maxAnswerWithin   = time.Second
)

// reviewEvery is how often an inquiry is reviewed while no evidence arrives.
const reviewEvery = rollCallEvery / 4

// inquiry looks into something that the runner reported. A new report replaces it.
type inquiry struct {
	turn       uint64
	deadline   time.Duration
	nextReview time.Duration
	// conclude reports whether the inquiry is finished, as it must be once final. It may run for each answer to a roll
	// call, so it does not go through all the ranks until it can finish.
	conclude func(final bool) bool
}

func (m *Machine) openInquiry(within time.Duration, conclude func(final bool) bool) {
	m.inquiry = &inquiry{turn: m.at.Position.Turn, deadline: m.at.Now + within, nextReview: m.at.Now, conclude: conclude}
}

func (m *Machine) onEvidence() {
	if m.inquiry != nil {
		m.inquiry.nextReview = min(m.inquiry.nextReview, m.at.Now)
	}
}

func (m *Machine) reviewInquiry() {
	q := m.inquiry
	if _, settled := m.Verdict(q.turn); settled || q.conclude(m.at.Now >= q.deadline) {
		m.inquiry = nil
		return
	}
	q.nextReview = min(m.at.Now+reviewEvery, q.deadline)
}

// Broken reports that the link with a peer failed. A peer that left because of some other fault has passed its
// cause on, so this one is blamed only once it is known to be gone with no such cause, or when no word comes.
func (m *Machine) Broken(at Moment, peer int, cause error) {
	m.at = at
	turn, began := at.Position.Turn, at.Now
	m.openInquiry(causeWithin, func(final bool) bool {
		var notice wire.Notice
		first, anyFault := m.Verdict(math.MaxUint64)
		switch known := m.indexOfNotice(peer); {
		case known >= 0:
			notice = m.notices[known]
		case anyFault && m.at.Now-began >= betterCauseWithin:
			// Ranks that got further may have left already, and cut this one off from later notices.
			notice = first
		case final:
			notice = wire.Notice{Cause: wire.PeerLost, Culprit: peer, Text: fmt.Sprintf(
				"the connection between rank %d and %s broke (%v); check that process, and the network between them",
				m.config.Rank, m.config.Roster.Name(peer), cause)}
		default:
			return false
		}
		notice.Turn = turn
		m.spread(notice, noConn)
		return true
	})
}

// Diverged reports that a peer sent a frame of another call.
func (m *Machine) Diverged(at Moment, peer int, theirs wire.Call) {
	m.at = at
	turn, ours, world := at.Position.Turn, at.Position.Call, len(m.config.Roster)
	callOf := func(rank int) (wire.Call, bool) {
		switch rank {
		case peer:
			return theirs, true
		case m.config.Rank:
			return ours, true
		}
		return m.rollCall.callIn(turn, rank)
	}
	firstUnknown := 0
	m.openInquiry(lateRanksWithin, func(final bool) bool {
		for ; firstUnknown < world && !final; firstUnknown++ {
			if _, known := callOf(firstUnknown); !known {
				m.startRollCall()
				return false
			}
		}
		calls := make(map[int]wire.Call, world)
		for rank := range world {
			if call, known := callOf(rank); known {
				calls[rank] = call
			}
		}
		m.spread(blameMismatch(turn, calls, m.config.Roster), noConn)
		return true
	})
}

// Stalled reports that the call has made no progress for its timeout. The group ends unless it Resumed first.
func (m *Machine) Stalled(at Moment, timeout time.Duration) {
	m.at = at
	m.explainWait(timeout, func(notice wire.Notice) { m.spread(notice, noConn) })
}

// Unreachable reports that a link could not be made. If a rank is silent or gone, that is the cause. Otherwise both
// ends are alive, and neither is named.
func (m *Machine) Unreachable(at Moment, waited time.Duration, text string) {
	m.at = at
	m.explainWait(waited, func(notice wire.Notice) {
		if notice.Cause != wire.PeerLost {
			notice = wire.Notice{Cause: wire.Rendezvous, Culprit: wire.Nobody, Text: wire.Clip(text)}
		}
		m.spread(notice, noConn)
	})
}

// Slow reports a long wait, whose reason then comes out as a warning.
func (m *Machine) Slow(at Moment, waited time.Duration) {
	m.at = at
	m.explainWait(waited, func(notice wire.Notice) {
		m.out.Warnings = append(m.out.Warnings, fmt.Sprintf(
			"rank %d is still waiting in call %d: %s", m.config.Rank, m.at.Position.Call.Number, notice.Text))
	})
}

// Resumed withdraws a report of Stalled or Slow.
func (m *Machine) Resumed() { m.inquiry = nil }

func (m *Machine) explainWait(waited time.Duration, report func(wire.Notice)) {
	turn, epoch := m.at.Position.Turn, m.startRollCall()
	firstSilent := 0
	m.openInquiry(min(max(waited/4, minAnswerWithin), maxAnswerWithin), func(final bool) bool {
		for ; firstSilent < len(m.config.Roster) && !final; firstSilent++ {
			if m.rollCall.answers[firstSilent].Epoch < epoch {
				return false
			}
		}
		notice, certain := blameStall(turn, m.rollCall.answersSince(epoch), waited, m.config.Roster)
		if certain || final {
			report(notice)
		}
		return certain || final
	})
}
