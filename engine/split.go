package engine

import (
	"context"
	"math"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/member"
)

// NoColor is the color of a rank that joins no group in a split.
const NoColor = math.MinInt

// Split is a collective that makes a new group of the ranks with one color, ordered by key and then by rank. It returns
// nil for [NoColor]. The new group has this one's options, and is closed on its own. Neither's failure ends the other,
// but for the death of a rank of this one. To cancel ctx aborts both.
func (c *TCPCollective) Split(ctx context.Context, color, key int) (*TCPCollective, error) {
	if c.member.RingOnly() {
		if err := c.skip(); err != nil {
			return nil, err
		}
		return nil, usage(`a group with algorithm="ring" cannot be split, since it has links to its neighbours alone`)
	}
	stop := context.AfterFunc(ctx, func() { c.Abort(context.Cause(ctx).Error()) })
	defer stop()
	ticket := member.Ticket{Joins: color != NoColor, Color: int64(color), Key: int64(key)}
	m, notice, err := c.member.Split(ctx, ticket, func(own, all []byte) error {
		return c.do(&call.Arguments{Kind: call.Split, In: own, Out: all})
	})
	switch {
	case notice != nil:
		return nil, noticeError(*notice, c.Rank(), c.member.Roster(), "the group of its split did not form")
	case m == nil:
		return nil, err
	}
	return newCollective(m), nil
}
