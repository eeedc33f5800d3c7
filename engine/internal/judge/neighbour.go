package judge

import (
	"errors"
	"fmt"
	"time"

	"silvic-net/engine/internal/wire"
)

// MaxHeartbeatInterval is the most that HeartbeatInterval returns.
const MaxHeartbeatInterval = 250 * time.Millisecond

const (
	minHeartbeatInterval = 5 * time.Millisecond
	heartbeatsPerTimeout = 8
)

// Conn identifies a control connection. Attach numbers them from 0.
type Conn int

// noConn is the source of a message that starts at this rank.
const noConn Conn = -1

// neighbour is the rank at the other end of a control connection.
type neighbour struct {
	rank      int
	heartbeat time.Duration // how long it lets this rank be silent
	lastHeard time.Duration
	gone      bool
}

// Attach adds a control connection to a rank that lets this one be silent for the given heartbeat timeout.
func (m *Machine) Attach(at Moment, rank int, heartbeat time.Duration) Conn {
	m.at = at
	conn := Conn(len(m.neighbours))
	m.neighbours = append(m.neighbours, neighbour{rank: rank, heartbeat: heartbeat, lastHeard: at.Now})
	for _, notice := range m.notices {
		m.out.Sends = append(m.out.Sends, Send{conn, notice})
	}
	m.nextHeartbeat = at.Now // the interval may have shrunk
	return conn
}

// Disconnected handles the end of a control connection. That may only mean that the neighbour finished its work and
// exited, so the notice spares the turn that this rank last started.
func (m *Machine) Disconnected(at Moment, conn Conn, err error) {
	m.at = at
	n := &m.neighbours[conn]
	if errors.Is(err, wire.ErrDamaged) {
		m.spread(Damage(m.config.Roster, n.rank, m.config.Rank, 0, err), noConn)
	}
	n.gone = true
	name := m.config.Roster.Name(n.rank)
	text := name + " is gone: its process exited or was killed; look in its log, and for an out-of-memory kill"
	if errors.Is(err, wire.ErrMalformed) {
		text = fmt.Sprintf("%s sent a %v", name, err)
	}
	m.spread(wire.Notice{Cause: wire.PeerLost, Culprit: n.rank, Turn: at.Position.Turn + 1, Text: text}, noConn)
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
		if !n.gone && m.at.Now-n.lastHeard > m.config.Heartbeat {
			m.spread(wire.Notice{Cause: wire.PeerLost, Culprit: n.rank, Text: fmt.Sprintf(
				"%s has been silent for %s (heartbeat_timeout): %s",
				m.config.Roster.Name(n.rank), seconds(m.config.Heartbeat), silenceHint)}, noConn)
		}
	}
}

func (m *Machine) broadcast(message wire.Message, except Conn) {
	for i, n := range m.neighbours {
		if Conn(i) != except && !n.gone {
			m.out.Sends = append(m.out.Sends, Send{Conn(i), message})
		}
	}
}
