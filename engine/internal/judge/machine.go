package judge

import (
	"time"

	"silvic-net/engine/internal/wire"
)

// Config describes the rank that a Machine judges for.
type Config struct {
	Rank      int
	Roster    Roster        // never modified, so machines may share one
	Heartbeat time.Duration // how long a neighbour may be silent
}

// Moment is the state of the rank when an input arrives.
type Moment struct {
	// Now never goes back. It leaves out time for which the process was stopped, or neighbours would seem silent.
	Now time.Duration
	// Position is what the rank would answer to a roll call. The Machine fills in Rank and Epoch.
	Position wire.Status
}

// Send is a message to write to a control connection.
type Send struct {
	To      Conn
	Message wire.Message
}

// Output is what a Machine asks of its driver. Its slices are valid until the next input.
type Output struct {
	Sends     []Send
	Warnings  []string
	NewNotice bool          // whether a verdict may have changed
	Deadline  time.Duration // when Tick is next due, which may be at once
}

// Machine is one rank's judgement. It is not safe for concurrent use.
type Machine struct {
	config Config
	at     Moment // of the latest input
	out    Output
	closed bool

	neighbours    []neighbour // by Conn
	nextHeartbeat time.Duration
	notices       []wire.Notice // in order of arrival, at most one for each culprit
	rollCall      rollCall
	inquiry       *inquiry // or nil
}

// New returns a Machine with no neighbours. Its first Tick is due at once.
func New(config Config) *Machine { return &Machine{config: config} }

// Receive handles a message that wire.ReadMessage accepted.
func (m *Machine) Receive(at Moment, from Conn, message wire.Message) {
	m.at = at
	m.neighbours[from].lastHeard = at.Now
	switch message := message.(type) {
	case wire.Notice:
		m.spread(message, from)
	case wire.Status:
		m.recordAnswer(message, from)
	}
}

// Tick does whatever is due. An early Tick does no harm.
func (m *Machine) Tick(at Moment) {
	m.at = at
	if at.Now >= m.nextHeartbeat {
		m.sendHeartbeats()
		m.reportSilence()
	}
	if m.inquiry != nil && at.Now >= m.inquiry.nextReview {
		m.reviewInquiry()
	}
}

// TakeOutput returns what the inputs since the last TakeOutput ask for.
func (m *Machine) TakeOutput() Output {
	out := m.out
	m.out = Output{Sends: out.Sends[:0], Warnings: out.Warnings[:0]}
	out.Deadline = m.nextHeartbeat
	if m.inquiry != nil {
		out.Deadline = min(out.Deadline, m.inquiry.nextReview)
	}
	return out
}

// Close fixes the verdicts as they are, so that a rank does not take its own hanging up for a neighbour's fault.
func (m *Machine) Close() { m.closed, m.inquiry = true, nil }
