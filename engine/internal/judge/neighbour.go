package judge

import (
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
type Side uint8

// The sides. A rank dials the next, and accepts the previous.
const (
	Previous Side = iota
	Next
	Aside // no neighbour: the connection only brings word of a set-up that is failing
)

// neighbour is the rank at the other end of a control connection.
type neighbour struct {
	rank      int
	side      Side
	heartbeat time.Duration // how long it lets this rank be silent
	lastHeard time.Duration
	shared    bool // it is known to count this rank as its neighbour too
	ended     bool // the connection has, and another may take its place
	dialling  bool
	gone      bool // the connection no longer counts
}

// Attach adds a control connection to a rank that lets this one be silent for the given heartbeat timeout.
func (m *Machine) Attach(at Moment, rank int, side Side, heartbeat time.Duration) Conn {
	m.at = at
	conn, shared := Conn(len(m.neighbours)), m.reach == NoRank
	if earlier := m.neighbourOn(side); earlier != noConn && m.neighbours[earlier].rank == rank && side != Aside {
		if shared, m.neighbours[earlier].gone = true, true; !m.neighbours[earlier].ended {
			m.out.Replaced = append(m.out.Replaced, earlier)
		}
	}
	m.neighbours = append(m.neighbours, neighbour{rank: rank, side: side, heartbeat: heartbeat, lastHeard: at.Now, shared: shared})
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

// frozen reports whether a silent neighbour's host still answers, which shows that the link is not the cause.
func (m *Machine) frozen(conn Conn) bool {
	n := m.neighbours[conn]
	return !n.ended && m.config.HostAnswers(conn, max((m.at.Now-n.lastHeard)/2, 2*m.HeartbeatInterval()))
}

func (m *Machine) reportSilence() {
	for i, n := range m.neighbours {
		conn, silence := Conn(i), m.at.Now-n.lastHeard
		if n.gone || n.side == Aside || silence <= min(minPatience, m.config.Heartbeat) {
			continue
		}
		if _, left := m.Left(n.rank); left { // its goodbye was lost
			m.part(conn)
			continue
		}
		frozen := m.frozen(conn)
		if !frozen {
			m.doubt(conn) // a new connection is made as soon as the network is back, where TCP's next retry may be far off
		}
		// A fault that spares the call in progress must not leave ranks waiting in it for one that is gone too.
		if fault, known := m.Fault(); known {
			fault.Turn = 0
			m.spread(fault, noConn)
		} else if silence > m.config.Heartbeat && frozen {
			m.spread(failure.Gone(n.rank, wire.Died, failure.Silent.With(n.rank, m.config.Heartbeat)), noConn)
		} else if silence > m.config.Heartbeat && m.inquiries[silent] == nil {
			m.explainSilence(conn)
		}
	}
}

func (m *Machine) broadcast(message wire.Message, except Conn) {
	for i, n := range m.neighbours {
		if Conn(i) != except && !n.gone && !n.ended && !m.closed {
			m.out.Sends = append(m.out.Sends, Send{Conn(i), message})
		}
	}
}
