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

const ranksShown = 8

// list names the first few of so many ranks.
func (r Roster) list(shown []int, count int) string {
	if count == 1 {
		return r.Name(shown[0])
	}
	numbers := strings.ReplaceAll(strings.Trim(fmt.Sprint(shown), "[]"), " ", ", ")
	if count > len(shown) {
		return fmt.Sprintf("ranks %s and %d more", numbers, count-len(shown))
	}
	return "ranks " + numbers
}
