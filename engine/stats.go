package engine

import "time"

// Stats describes a group's work so far.
type Stats struct {
	Calls                    uint64        // collectives that completed
	BytesSent, BytesReceived uint64        // of payload, messages included
	InCalls                  time.Duration // spent in the engine, on collectives
	Waiting                  time.Duration // the part of InCalls in which nothing could move
	// Transports has "tcp" or "shm" for each peer that this rank has a link with; "tcp" if its links differ.
	Transports map[int]string
	// WireBytesSent is BytesSent after packing.
	WireBytesSent uint64
}

// Stats returns the figures so far. Those of a call in progress may be 150 ms old.
func (c *TCPCollective) Stats() Stats {
	t, m := c.member.Queue.Totals(), c.member.Mailbox.Totals()
	return Stats{
		Calls: t.Calls, BytesSent: t.BytesSent + m.BytesSent, BytesReceived: t.BytesReceived + m.BytesReceived,
		InCalls: t.InCalls, Waiting: t.Waiting, Transports: c.member.Transports(), WireBytesSent: t.WireBytesSent + m.WireBytesSent,
	}
}
