package engine

import "time"

// Stats describes a group's work so far.
type Stats struct {
	Calls                    uint64        // that completed
	BytesSent, BytesReceived uint64        // of payload
	InCalls                  time.Duration // spent in the engine
	Waiting                  time.Duration // the part of InCalls in which nothing could move
	// Transports has "tcp" or "shm" for each peer that this rank has a link with; "tcp" if the two ways differ.
	Transports map[int]string
	// WireBytesSent is BytesSent after packing.
	WireBytesSent uint64
}

// Stats returns the figures so far. Those of a call in progress may be 150 ms old.
func (c *TCPCollective) Stats() Stats {
	t := c.member.Queue.Totals()
	return Stats{
		Calls: t.Calls, BytesSent: t.BytesSent, BytesReceived: t.BytesReceived, InCalls: t.InCalls, Waiting: t.Waiting,
		Transports: c.member.Transports(), WireBytesSent: t.WireBytesSent,
	}
}
