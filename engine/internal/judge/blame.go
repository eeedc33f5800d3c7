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
		parts[i] = fmt.Sprintf("%s called %s", roster.List(ranks), call.Format(made))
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

// Damage is the notice for bytes that changed between two ranks. It names the link, and neither of its ends.
func Damage(roster Roster, from, to int, turn uint64, what error) wire.Notice {
	return wire.Notice{Cause: wire.Failure, Culprit: wire.Nobody, Turn: turn, Text: fmt.Sprintf(
		"data was damaged on the link from %s to %s: %v; check the network, any forwarder between them, and both "+
			"hosts' memory", roster.Name(from), roster.Name(to), what)}
}
