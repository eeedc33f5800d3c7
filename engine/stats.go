package engine

import (
	"maps"
	"time"

	"silvic-net/engine/internal/link"
)

// Stats describes a group's work so far.
type Stats struct {
	Calls                    uint64        // that completed
	BytesSent, BytesReceived uint64        // of payload
	InCalls                  time.Duration // spent in the engine
	Waiting                  time.Duration // the part of InCalls in which nothing could move
	// Transports has "tcp" or "shm" for each peer that this rank has a link with; "tcp" if the two ways differ.
	Transports map[int]string
}

// Stats returns the figures so far. During a call on another goroutine, it may wait about 150 ms.
func (c *TCPCollective) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.x.stats
	stats.Transports = maps.Clone(stats.Transports)
	return stats
}

func (x *executor) transports() map[int]string {
	transports := map[int]string{}
	for _, links := range [][]link.Link{x.out, x.in} {
		for peer, l := range links {
			if _, shared := l.(link.Lender); shared && transports[peer] == "" {
				transports[peer] = "shm"
			} else if !shared && l != nil {
				transports[peer] = "tcp"
			}
		}
	}
	return transports
}
