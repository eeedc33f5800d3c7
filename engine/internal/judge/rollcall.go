package judge

import (
	"time"

	"silvic-net/engine/internal/wire"
)

// rollCallEvery is how long a roll call stays fresh. Ranks that ask within it share one, which keeps the traffic to
// a message a rank on each connection, however many ranks time out at once.
const rollCallEvery = 100 * time.Millisecond

// rollCall holds the latest answer of each rank.
type rollCall struct {
	epoch   uint64 // 0 before the first
	began   time.Duration
	answers []wire.Status // by rank, with epoch 0 for no answer; nil before the first roll call
}

// startRollCall starts a roll call, unless a fresh one is under way, and returns its epoch.
func (m *Machine) startRollCall() uint64 {
	if m.rollCall.epoch == 0 || m.at.Now-m.rollCall.began >= rollCallEvery {
		m.answerRollCall(m.rollCall.epoch + 1)
	}
	return m.rollCall.epoch
}

func (m *Machine) answerRollCall(epoch uint64) {
	r := &m.rollCall
	if r.answers == nil {
		r.answers = make([]wire.Status, len(m.config.Roster))
	}
	status := m.at.Position
	status.Rank, status.Epoch = m.config.Rank, epoch
	r.epoch, r.began, r.answers[status.Rank] = epoch, m.at.Now, status
	m.broadcast(status, noConn)
}

func (m *Machine) recordAnswer(status wire.Status, source Conn) {
	if status.Epoch > m.rollCall.epoch {
		m.answerRollCall(status.Epoch)
	}
	if answers := m.rollCall.answers; status.Rank < len(answers) && status.Epoch > answers[status.Rank].Epoch {
		answers[status.Rank] = status
		m.broadcast(status, source)
		m.onEvidence()
	}
}

// answersSince lists the answers by rank, with nil for a rank that has been silent since the epoch.
func (r *rollCall) answersSince(epoch uint64) []*wire.Status {
	answers := make([]*wire.Status, len(r.answers))
	for rank := range r.answers {
		if r.answers[rank].Epoch >= epoch {
			answers[rank] = &r.answers[rank]
		}
	}
	return answers
}

// callIn returns the call that a rank made in a turn, if that is the turn of its latest answer.
func (r *rollCall) callIn(turn uint64, rank int) (wire.Call, bool) {
	if rank >= len(r.answers) {
		return wire.Call{}, false
	}
	status := &r.answers[rank]
	return status.Call, status.Epoch > 0 && status.Turn == turn
}
