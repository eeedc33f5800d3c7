package watch

import (
	"fmt"
	"math"
	"slices"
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

// inquiry looks into something that the executor reported.
type inquiry struct {
	turn  uint64
	until time.Duration
	// conclude runs under Watch.mu whenever there is news. It reports whether it is finished, as it must be once final.
	conclude func(final bool) bool
}

func (w *Watch) open(within time.Duration, conclude func(final bool) bool) {
	w.inquiry = &inquiry{w.status().Turn, w.Now() + within, conclude}
	signal(w.changed)
}

func (w *Watch) investigate() {
	var again <-chan time.Time
	for {
		select {
		case <-w.stop:
			return
		case <-w.changed:
		case <-again:
		}
		again = nil
		if w.pursue() {
			again = time.After(rollCallEvery / 4)
		}
	}
}

// pursue reports whether an inquiry is still open.
func (w *Watch) pursue() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if q := w.inquiry; q != nil {
		if _, settled := w.verdict(q.turn); settled || q.conclude(w.Now() >= q.until) {
			w.inquiry = nil
		}
	}
	return w.inquiry != nil
}

// Broken reports that the link with a peer failed. A peer that left because of some other fault has passed its
// cause on, so this one is blamed only once it is known to be gone with no such cause, or when no word comes.
func (w *Watch) Broken(peer int, cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	turn, began := w.status().Turn, w.Now()
	w.open(causeWithin, func(final bool) bool {
		notice := wire.Notice{Cause: wire.PeerLost, Culprit: peer, Text: fmt.Sprintf(
			"the connection between rank %d and %s broke (%v); check that process, and the network between them",
			w.Rank, w.Roster.Name(peer), cause)}
		if known := slices.IndexFunc(w.notices, func(n wire.Notice) bool { return n.Culprit == peer }); known >= 0 {
			notice = w.notices[known]
		} else if first, found := w.verdict(math.MaxUint64); found && w.Now()-began >= betterCauseWithin {
			// Ranks that got further may have left already, and cut this one off from the news.
			notice = first
		} else if !final {
			return false
		}
		notice.Turn = turn
		w.spread(notice, nil)
		return true
	})
}

// Diverged reports that a peer sent a frame of another call.
func (w *Watch) Diverged(peer int, theirs wire.Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	own := w.status()
	w.open(lateRanksWithin, func(final bool) bool {
		calls := map[int]wire.Call{}
		for rank, status := range w.roll.answers {
			if status.Turn == own.Turn {
				calls[rank] = status.Call
			}
		}
		calls[w.Rank], calls[peer] = own.Call, theirs
		if len(calls) < len(w.Roster) && !final {
			w.callRoll()
			return false
		}
		w.spread(judgeMismatch(own.Turn, calls, w.Roster), nil)
		return true
	})
}

// Stalled reports that the call has made no progress for its timeout. The group ends unless it Resumed first.
func (w *Watch) Stalled(timeout time.Duration) {
	w.askWhy(timeout, func(notice wire.Notice) { w.spread(notice, nil) })
}

// Slow reports a long wait, whose reason is then logged.
func (w *Watch) Slow(waited time.Duration) {
	w.askWhy(waited, func(notice wire.Notice) {
		w.Log.Warn(fmt.Sprintf("rank %d is still waiting in call %d: %s", w.Rank, w.status().Call.Number, notice.Text))
	})
}

// Resumed withdraws a report of Stalled or Slow.
func (w *Watch) Resumed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inquiry = nil
}

func (w *Watch) askWhy(waited time.Duration, tell func(wire.Notice)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	turn, epoch := w.status().Turn, w.callRoll()
	w.open(min(max(waited/4, minAnswerWithin), maxAnswerWithin), func(final bool) bool {
		notice, certain := judgeStall(turn, w.answersSince(epoch), waited, w.Roster)
		if certain || final {
			tell(notice)
		}
		return certain || final
	})
}
