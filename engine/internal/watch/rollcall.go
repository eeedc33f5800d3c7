package watch

import (
	"time"

	"silvic-net/engine/internal/wire"
)

// rollCallEvery is how long a roll call stays fresh. Ranks that ask within it share one, which keeps the traffic to
// a message a rank on each connection, however many ranks time out at once.
const rollCallEvery = 100 * time.Millisecond

// rollCall holds the latest answer of each rank.
type rollCall struct {
	epoch   uint64
	began   time.Duration
	answers map[int]wire.Status
}

// callRoll starts a roll call, unless a fresh one is under way, and returns its epoch.
func (w *Watch) callRoll() uint64 {
	if w.roll.epoch == 0 || w.Now()-w.roll.began >= rollCallEvery {
		w.answer(w.roll.epoch + 1)
	}
	return w.roll.epoch
}

func (w *Watch) answer(epoch uint64) {
	if w.roll.answers == nil {
		w.roll.answers = map[int]wire.Status{}
	}
	status := w.status()
	status.Epoch = epoch
	w.roll.epoch, w.roll.began, w.roll.answers[w.Rank] = epoch, w.Now(), status
	w.broadcast(status, nil)
}

func (w *Watch) record(status wire.Status, source *neighbour) {
	if status.Epoch > w.roll.epoch {
		w.answer(status.Epoch)
	}
	if status.Rank < len(w.Roster) && status.Epoch > w.roll.answers[status.Rank].Epoch {
		w.roll.answers[status.Rank] = status
		w.broadcast(status, source)
		signal(w.changed)
	}
}

// answersSince lists the answers by rank, with nil for a rank that has been silent since the epoch.
func (w *Watch) answersSince(epoch uint64) []*wire.Status {
	answers := make([]*wire.Status, len(w.Roster))
	for rank, status := range w.roll.answers {
		if status.Epoch >= epoch {
			answers[rank] = &status
		}
	}
	return answers
}
