package judge

import (
	"cmp"
	"maps"
	"slices"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// blameMismatch groups the ranks by the call that they made. There is an odd one out if one rank stands alone
// against several that agree.
func blameMismatch(calls map[int]wire.Call) wire.Notice {
	callers := map[wire.Call][]int{}
	numbers := map[uint64]bool{}
	for _, rank := range slices.Sorted(maps.Keys(calls)) {
		callers[calls[rank]] = append(callers[calls[rank]], rank)
		numbers[calls[rank].Number] = true
	}
	groups := slices.SortedFunc(maps.Values(callers), func(a, b []int) int {
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a[0], b[0]))
	})
	notice := wire.Notice{Cause: wire.Mismatch, Culprit: wire.Nobody}
	if len(groups) == 2 && len(groups[0]) == 1 && len(groups[1]) > 1 {
		notice.Culprit = groups[0][0]
	}
	notice.Facts = []wire.Fact{failure.DifferentCalls.With()}
	for _, ranks := range groups {
		made := calls[ranks[0]]
		fact := failure.Called.With(ranks, made)
		if len(numbers) > 1 {
			fact = failure.CalledAs.With(ranks, made, made.Number)
		}
		notice.Facts = append(notice.Facts, fact)
	}
	if len(numbers) > 1 {
		notice.Facts = append(notice.Facts, failure.RefusalHint.With())
	}
	return notice
}
