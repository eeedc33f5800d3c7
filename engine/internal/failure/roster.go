package failure

import (
	"fmt"
	"strings"
)

// Roster lists the ranks' addresses.
type Roster []string

// Name gives a rank with its address.
func (r Roster) Name(rank int) string {
	if rank < 0 || rank >= len(r) {
		return fmt.Sprintf("rank %d", rank)
	}
	return fmt.Sprintf("rank %d (%s)", rank, r[rank])
}

// List names some ranks.
func (r Roster) List(ranks []int) string {
	const shown = 8
	if len(ranks) == 1 {
		return r.Name(ranks[0])
	}
	numbers := strings.ReplaceAll(strings.Trim(fmt.Sprint(ranks[:min(len(ranks), shown)]), "[]"), " ", ", ")
	if len(ranks) > shown {
		return fmt.Sprintf("ranks %s and %d more", numbers, len(ranks)-shown)
	}
	return "ranks " + numbers
}
