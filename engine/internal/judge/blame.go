package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/wire"
)

const silenceHint = "its process is frozen, or its host is down or cut off"

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

// blameMismatch groups the ranks by the call that they made. There is an odd one out if one rank stands alone
// against several that agree.
func blameMismatch(turn uint64, calls map[int]wire.Call, roster Roster) wire.Notice {
	callers := map[wire.Call][]int{}
	numbers := map[uint64]bool{}
	for _, rank := range slices.Sorted(maps.Keys(calls)) {
		callers[calls[rank]] = append(callers[calls[rank]], rank)
		numbers[calls[rank].Number] = true
	}
	groups := slices.SortedFunc(maps.Values(callers), func(a, b []int) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a[0], b[0]))
	})
	notice := wire.Notice{Cause: wire.Mismatch, Culprit: wire.Nobody, Turn: turn}
	if len(groups) == 2 && len(groups[0]) == 1 && len(groups[1]) > 1 {
		notice.Culprit = groups[0][0]
	}
	parts := make([]string, len(groups))
	for i, ranks := range groups {
		made := calls[ranks[0]]
		parts[i] = fmt.Sprintf("%s called %s", roster.list(ranks), call.Format(made))
		if len(numbers) > 1 {
			parts[i] += fmt.Sprintf(" as call %d", made.Number)
		}
	}
	notice.Text = "the ranks made different calls: " + strings.Join(parts, "; ")
	if len(numbers) > 1 {
		notice.Text += "; a rank that is ahead had an earlier call refused, so look there for the error"
	}
	return notice
}

// blameStall explains a turn that makes no progress. Its verdict is certain if no further wait could change it.
func blameStall(turn uint64, answers []*wire.Status, waited time.Duration, roster Roster) (notice wire.Notice, certain bool) {
	var silent, late []int
	var stuck *wire.Status // of the ranks in this turn, the one that holds up the rest
	for rank, status := range answers {
		switch {
		case status == nil:
			silent = append(silent, rank)
		case status.Turn < turn && !status.Inside:
			late = append(late, rank)
		case status.Inside && (stuck == nil || likelierCause(status, stuck)):
			stuck = status
		}
	}
	// The notice spares no turn, since a rank that is stuck in the one before would otherwise wait on.
	notice = wire.Notice{Cause: wire.Timeout, Culprit: wire.Nobody}
	switch {
	case len(silent) > 0:
		notice.Cause, notice.Culprit = wire.PeerLost, silent[0]
		notice.Text = fmt.Sprintf("%s does not answer after %s without progress: %s%s",
			roster.Name(silent[0]), seconds(waited), silenceHint, describeOthers(silent, "silent", roster))
	case len(late) > 0:
		notice.Culprit = late[0]
		notice.Text = describeLate(answers[late[0]], roster) + describeOthers(late, "late", roster)
	case stuck == nil:
		notice.Text = "no progress for " + seconds(waited)
	case stuck.Awaits == wire.Nobody:
		notice.Culprit = stuck.Rank
		notice.Text = fmt.Sprintf("%s is inside call %d, but has not moved it on for %s; another thread or a signal "+
			"handler may be holding it up", roster.Name(stuck.Rank), stuck.Call.Number, seconds(waited))
	default:
		notice.Culprit = stuck.Awaits
		notice.Text = fmt.Sprintf("no data has moved for %s between rank %d and %s, though both are alive; check the "+
			"network between them, and its MTU", seconds(waited), stuck.Rank, roster.Name(stuck.Awaits))
	}
	return notice, len(silent) == 0 && len(late) > 0
}

// likelierCause orders ranks by how likely they are to be the cause of a stall, not its victims.
func likelierCause(a, b *wire.Status) bool {
	if idle := a.Awaits == wire.Nobody; idle != (b.Awaits == wire.Nobody) {
		return idle
	}
	return cmp.Or(cmp.Compare(a.Turn, b.Turn), cmp.Compare(a.Steps, b.Steps)) < 0
}

func describeLate(status *wire.Status, roster Roster) string {
	last := fmt.Sprintf("finished call %d", status.Call.Number)
	if status.Call.Number == 0 {
		last = "has made no call since it joined"
	}
	return fmt.Sprintf("%s is alive but has not started call %d; it %s %s ago",
		roster.Name(status.Rank), status.Call.Number+1, last, seconds(status.Idle))
}

func describeOthers(ranks []int, what string, roster Roster) string {
	if len(ranks) == 1 {
		return ""
	}
	return fmt.Sprintf("; also %s: %s", what, roster.list(ranks[1:]))
}

// Damage is the notice for bytes that changed between two ranks. It names the link, and neither of its ends.
func Damage(roster Roster, from, to int, turn uint64, what error) wire.Notice {
	return wire.Notice{Cause: wire.Failure, Culprit: wire.Nobody, Turn: turn, Text: fmt.Sprintf(
		"data was damaged on the link from %s to %s: %v; check the network, any forwarder between them, and both "+
			"hosts' memory", roster.Name(from), roster.Name(to), what)}
}
