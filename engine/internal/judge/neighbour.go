package judge

import (
	"errors"
	"slices"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// MaxHeartbeatInterval is the most that HeartbeatInterval returns.
const MaxHeartbeatInterval = 250 * time.Millisecond

const (
	minHeartbeatInterval = 5 * time.Millisecond
	heartbeatsPerTimeout = 8
	// minPatience is the least silence that counts against a rank before its heartbeat timeout.
	minPatience = time.Second
)

// Conn identifies a control connection. Attach numbers them from 0.
type Conn int

// noConn is the source of a message that starts at this rank.
const noConn Conn = -1

// Side says which way round the ring a neighbour is.
type Side bool

// The sides. A rank dials the next, and accepts the previous.
const (
	Next     Side = true
	Previous Side = false
)

// neighbour is the rank at the other end of a control connection.
type neighbour struct {
	rank      int
	side      Side
	heartbeat time.Duration // how long it lets this rank be silent
	lastHeard time.Duration
	heard     bool // the other end is known to have the connection too
	gone      bool
}

// Attach adds a control connection to a rank that lets this one be silent for the given heartbeat timeout.
func (m *Machine) Attach(at Moment, rank int, side Side, heartbeat time.Duration) Conn {
	m.at = at
	conn := Conn(len(m.neighbours))
	m.neighbours = append(m.neighbours, neighbour{rank: rank, side: side, heartbeat: heartbeat, lastHeard: at.Now, heard: !m.gap.mayClose})
	if side == Next {
		m.gap.dialling = false
	}
	for _, notice := range m.notices {
		m.out.Sends = append(m.out.Sends, Send{conn, notice})
	}
	m.nextHeartbeat = at.Now // the interval may have shrunk
	return conn
}

// neighbourOn returns the newest open connection on one side, or noConn.
func (m *Machine) neighbourOn(side Side) Conn {
	for conn, n := range slices.Backward(m.neighbours) {
		if n.side == side && !n.gone {
			return Conn(conn)
		}
	}
	return noConn
}

func (m *Machine) part(conn Conn) {
	n := &m.neighbours[conn]
	if n.gone = true; n.side == Next {
		m.gap.since = m.at.Now
	}
}

// Disconnected handles the end of a control connection. Without a goodbye, the neighbour has died. It may have finished
// its work first, so the notice spares the turn that this rank last started.
func (m *Machine) Disconnected(at Moment, conn Conn, err error) {
	m.at = at
	n := &m.neighbours[conn]
	if n.gone {
		return
	}
	if errors.Is(err, wire.ErrDamaged) {
		m.spread(failure.Damaged(n.rank, m.config.Rank, err), noConn)
		m.part(conn)
		return
	}
	m.part(conn)
	if _, left := m.Left(n.rank); left {
		return
	}
	if !n.heard { // the other end closed its group during the dial, and never had this connection
		if n.side == Next {
			m.Unanswered(at, n.rank, "it hung up")
		}
		return
	}
	notice := failure.Gone(n.rank, wire.Died, failure.Exited.With(n.rank))
	if notice.Turn = at.Position.Turn + 1; errors.Is(err, wire.ErrMalformed) {
		notice.Facts[0] = failure.SentGarbage.With(n.rank, err)
	}
	m.spread(notice, noConn)
}

// HeartbeatInterval suits the shortest timeout of this rank and its neighbours. No deadline is further off than this.
func (m *Machine) HeartbeatInterval() time.Duration {
	shortest := m.config.Heartbeat
	for _, n := range m.neighbours {
		shortest = min(shortest, n.heartbeat)
	}
	return min(max(shortest/heartbeatsPerTimeout, minHeartbeatInterval), MaxHeartbeatInterval)
}

func (m *Machine) sendHeartbeats() {
	m.broadcast(wire.Heartbeat{}, noConn)
	m.nextHeartbeat = m.at.Now + m.HeartbeatInterval()
}

func (m *Machine) reportSilence() {
	for _, n := range m.neighbours {
		switch silence := m.at.Now - n.lastHeard; {
		case n.gone:
		case silence > m.config.Heartbeat:
			m.spread(failure.Gone(n.rank, wire.Died, failure.Silent.With(n.rank, m.config.Heartbeat)), noConn)
		case silence > minPatience:
			// A fault that spares the call in progress must not leave ranks waiting in it for one that is gone too.
			if fault, known := m.Fault(); known {
				fault.Turn = 0
				m.spread(fault, noConn)
			}
		}
	}
}

func (m *Machine) broadcast(message wire.Message, except Conn) {
	for i, n := range m.neighbours {
		if Conn(i) != except && !n.gone && !m.closed {
			m.out.Sends = append(m.out.Sends, Send{Conn(i), message})
		}
	}
}
