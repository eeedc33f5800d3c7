package engine

import (
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/history"
)

// Record is a collective or a message in a group's history.
type Record struct {
	Number      uint64 // of a collective, or 0 for a message
	Description string
	Started     time.Time
	Finished    bool
	Took        time.Duration // if it is finished
	Waiting     time.Duration // the part of its time so far in which nothing could move
}

// History returns this rank's last 1,024 collectives and messages, oldest first. It works during a call, and after the
// group has ended.
func (c *TCPCollective) History() []Record {
	now := c.member.Mailbox.Watch.Elapsed()
	entries, origin := c.member.History.Entries(now), time.Now().Add(-now)
	records := make([]Record, len(entries))
	for i, e := range entries {
		records[i] = Record{e.Call.Number, call.Format(e.Call), origin.Add(e.Started), e.Ended > 0, max(e.Ended-e.Started, 0), e.Waiting}
		if e.Role != history.Collective {
			records[i].Description = failure.FormatMessage(e.Call, e.Role == history.Send, int(e.Peer))
		}
	}
	return records
}
