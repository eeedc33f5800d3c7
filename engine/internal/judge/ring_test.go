package judge

import (
	"container/heap"
	"fmt"
	"io"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/wire"
)

const (
	ms        = time.Millisecond
	heartbeat = 4 * time.Second
)

// ring simulates the machines of a group and the connections between them. A test plays the runners.
type ring struct {
	ranks    []*node
	now      time.Duration
	latency  time.Duration
	events   eventQueue
	sequence int
	warnings []string
}

// node is a simulated rank.
type node struct {
	ring       *ring
	machine    *Machine
	ends       []endpoint // the far end of each Conn
	position   wire.Status
	finishedAt time.Duration
	tickAt     time.Duration
	down       bool // killed, closed or frozen

	verdict  *wire.Notice // the first that failed its unfinished turn, which is what its user sees
	failedAt time.Duration
}

type endpoint struct {
	node *node
	conn Conn
}

func newRing(world int, latency time.Duration) *ring {
	r := &ring{latency: latency}
	addresses := make(Roster, world)
	for rank := range world {
		addresses[rank] = fmt.Sprintf("h%d:1", rank)
		r.ranks = append(r.ranks, &node{
			ring: r, machine: New(Config{Rank: rank, Roster: addresses, Heartbeat: heartbeat}),
			position: wire.Status{Awaits: wire.Nobody}, tickAt: -1,
		})
	}
	for rank, a := range r.ranks {
		next := (rank + 1) % world
		b := r.ranks[next]
		atA, atB := a.machine.Attach(Moment{}, next, heartbeat), b.machine.Attach(Moment{}, rank, heartbeat)
		a.ends, b.ends = append(a.ends, endpoint{b, atB}), append(b.ends, endpoint{a, atA})
	}
	for _, n := range r.ranks {
		n.input((*Machine).Tick)
	}
	return r
}

// runUntil handles the events up to a time, in order.
func (r *ring) runUntil(end time.Duration) {
	for len(r.events) > 0 && r.events[0].at <= end {
		e := heap.Pop(&r.events).(*event)
		r.now = e.at
		e.run()
	}
	r.now = end
}

func (r *ring) schedule(at time.Duration, run func()) {
	r.sequence++
	heap.Push(&r.events, &event{max(at, r.now), r.sequence, run})
}

// input gives the machine an input, and carries out its output.
func (n *node) input(give func(*Machine, Moment)) {
	if n.down {
		return
	}
	r := n.ring
	n.position.Idle = r.now - n.finishedAt
	give(n.machine, Moment{r.now, n.position})
	out := n.machine.TakeOutput()
	for _, send := range out.Sends {
		n.transmit(send.To, func(m *Machine, at Moment, from Conn) { m.Receive(at, from, send.Message) })
	}
	r.warnings = append(r.warnings, out.Warnings...)
	if out.NewNotice {
		n.checkVerdict()
	}
	if out.Deadline != n.tickAt {
		n.tickAt = out.Deadline
		r.schedule(out.Deadline, func() {
			if n.tickAt == out.Deadline {
				n.tickAt = -1
				n.input((*Machine).Tick)
			}
		})
	}
}

func (n *node) transmit(conn Conn, arrive func(*Machine, Moment, Conn)) {
	far := n.ends[conn]
	n.ring.schedule(n.ring.now+n.ring.latency, func() {
		far.node.input(func(m *Machine, at Moment) { arrive(m, at, far.conn) })
	})
}

func (n *node) unfinishedTurn() uint64 {
	if n.position.Inside {
		return n.position.Turn
	}
	return n.position.Turn + 1
}

func (n *node) checkVerdict() {
	if notice, found := n.machine.Verdict(n.unfinishedTurn()); found && n.verdict == nil {
		n.verdict, n.failedAt = &notice, n.ring.now
	}
}

// disconnect ends the rank's connections, after whatever it has sent. Its neighbours read the given error.
func (n *node) disconnect(err error) {
	for conn := range n.ends {
		n.transmit(Conn(conn), func(m *Machine, at Moment, from Conn) { m.Disconnected(at, from, err) })
	}
	n.down = true
}

// An action is something that happens on a rank.
type action func(*node)

func kill(n *node)   { n.disconnect(io.EOF) }
func freeze(n *node) { n.down = true }
func resume(n *node) { n.input(func(m *Machine, _ Moment) { m.Resumed() }) }

func sendGarbage(n *node) { n.disconnect(fmt.Errorf("%w of type 9", wire.ErrMalformed)) }

func leave(n *node) {
	n.position.Inside, n.finishedAt = false, n.ring.now
	n.checkVerdict()
}

func allreduce(count, number uint64) wire.Call {
	return wire.Call{Kind: call.Allreduce, Count: count, Number: number}
}

func enter(count uint64) action {
	return func(n *node) {
		turn := n.position.Turn + 1
		n.position = wire.Status{Turn: turn, Call: allreduce(count, turn), Inside: true, Awaits: wire.Nobody}
	}
}

func await(peer int, steps uint64) action {
	return func(n *node) { n.position.Awaits, n.position.Steps = peer, steps }
}

// post ends the group in the rank's own name, from its unfinished turn on.
func post(cause wire.Cause, text string) action {
	return func(n *node) {
		n.input(func(m *Machine, at Moment) {
			m.Post(at, wire.Notice{Cause: cause, Culprit: m.config.Rank, Turn: n.unfinishedTurn(), Text: text})
		})
	}
}

func broken(peer int) action {
	return func(n *node) { n.input(func(m *Machine, at Moment) { m.Broken(at, peer, io.EOF) }) }
}

func diverged(peer int, count uint64) action {
	return func(n *node) {
		n.input(func(m *Machine, at Moment) { m.Diverged(at, peer, allreduce(count, at.Position.Turn)) })
	}
}

func stalled(timeout time.Duration) action {
	return func(n *node) { n.input(func(m *Machine, at Moment) { m.Stalled(at, timeout) }) }
}

func slow(waited time.Duration) action {
	return func(n *node) { n.input(func(m *Machine, at Moment) { m.Slow(at, waited) }) }
}

type event struct {
	at       time.Duration
	sequence int // breaks ties, so that a connection keeps its order
	run      func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].sequence < q[j].sequence
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
