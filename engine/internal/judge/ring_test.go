package judge

import (
	"bytes"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/failure"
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
	delay    func() time.Duration // stands in for the latency, if set
	events   eventQueue
	sequence int
	sent     int // messages
	warnings []string
	blocked  map[[2]*node]bool // pairs that the network no longer joins
}

// node is a simulated rank.
type node struct {
	ring       *ring
	machine    *Machine
	ends       []endpoint // the far end of each Conn
	position   Position
	finishedAt time.Duration
	tickAt     time.Duration
	mute       bool // it never says what it is doing
	down       bool // killed, closed or frozen
	exited     bool // killed or closed

	verdict  *wire.Notice // the first that failed its unfinished turn, which is what its user sees
	failedAt time.Duration
}

type endpoint struct {
	node *node
	conn Conn
	last time.Duration // when the latest message arrives
	lost bool          // a message was, so no later one arrives
}

func newRing(world int, latency time.Duration) *ring {
	r := &ring{latency: latency, blocked: map[[2]*node]bool{}}
	addresses := make(Roster, world)
	for rank := range world {
		addresses[rank] = fmt.Sprintf("h%d:1", rank)
		n := &node{ring: r, position: Position{Awaits: wire.Nobody}, tickAt: -1}
		hostAnswers := func(conn Conn, _ time.Duration) bool { return !n.ends[conn].lost && r.joins(n, n.ends[conn].node) }
		n.machine, r.ranks = New(Config{Rank: rank, Roster: addresses, Heartbeat: heartbeat, HostAnswers: hostAnswers}), append(r.ranks, n)
	}
	for rank, n := range r.ranks {
		n.connect(r.ranks[(rank+1)%world])
	}
	for _, n := range r.ranks {
		n.machine.AllowDials(AnyRank)
		n.input((*Machine).Tick)
	}
	return r
}

// connect makes a control connection to a rank further round the ring.
func (n *node) connect(next *node) {
	here, there := Conn(len(n.ends)), Conn(len(next.ends))
	n.ends, next.ends = append(n.ends, endpoint{node: next, conn: there}), append(next.ends, endpoint{node: n, conn: here})
	n.input(func(m *Machine, at Moment) { m.Attach(at, next.machine.config.Rank, Next, heartbeat) })
	next.input(func(m *Machine, at Moment) { m.Attach(at, n.machine.config.Rank, Previous, heartbeat) })
}

func (r *ring) joins(a, b *node) bool {
	return !r.blocked[[2]*node{a, b}] && !r.blocked[[2]*node{b, a}]
}

// dial takes no time, and is tried again until the peer answers or refuses.
func (n *node) dial(dial Dial) {
	n.ring.schedule(n.ring.now, func() {
		switch peer := n.ring.ranks[dial.Rank]; {
		case n.down:
		case !n.ring.joins(n, peer) || peer.down && !peer.exited:
			n.ring.schedule(n.ring.now+200*ms, func() { n.dial(dial) })
		case peer.exited:
			n.input(func(m *Machine, at Moment) { m.Dialled(at, dial, true, errors.New("connection refused")) })
		default:
			if !dial.Probe {
				n.connect(peer)
			}
			n.input(func(m *Machine, at Moment) { m.Dialled(at, dial, false, nil) })
		}
	})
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
		n.ring.sent++
		encoded := send.Message.Encode()
		n.transmit(send.To, func(m *Machine, at Moment, from Conn) {
			message, err := wire.ReadMessage(bytes.NewReader(encoded))
			if err != nil {
				panic(err)
			}
			m.Receive(at, from, message)
		})
	}
	if out.Asked && !n.mute {
		r.schedule(r.now+ms, func() {
			n.input(func(m *Machine, at Moment) { m.Answer(at, []wire.Fact{failure.Quoted.With("it computes")}) })
		})
	}
	for _, dial := range out.Dials {
		n.dial(dial)
	}
	r.warnings = append(r.warnings, out.Warnings...)
	if len(out.Notices) > 0 {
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
	if n.ends[conn].lost = far.lost || !n.ring.joins(n, far.node); n.ends[conn].lost {
		return
	}
	delay := n.ring.latency
	if n.ring.delay != nil {
		delay = n.ring.delay()
	}
	n.ends[conn].last = max(far.last, n.ring.now+delay) // a connection keeps its order
	n.ring.schedule(n.ends[conn].last, func() {
		far.node.input(func(m *Machine, at Moment) { arrive(m, at, far.conn) })
	})
}

func (n *node) sentence() string { return n.machine.config.Roster.Sentence(n.verdict.Facts...) }

func (n *node) checkVerdict() {
	notice, found := n.machine.Verdict(n.position.Unfinished())
	if n.position.Wait != nil {
		notice, found = n.machine.Fault()
	}
	if found && n.verdict == nil && (notice.Departure != wire.Left || n.position.Inside) {
		n.verdict, n.failedAt = &notice, n.ring.now
	}
}

// disconnect ends the rank's connections, after whatever it has sent. Its neighbours read the given error.
func (n *node) disconnect(err error) {
	for conn := range n.ends {
		n.transmit(Conn(conn), func(m *Machine, at Moment, from Conn) { m.Disconnected(at, from, err) })
	}
	n.down, n.exited = true, true
}

// An action is something that happens on a rank.
type action func(*node)

func kill(n *node)   { n.disconnect(io.EOF) }
func freeze(n *node) { n.down = true }
func resume(n *node) { n.input(func(m *Machine, _ Moment) { m.Resumed(Collective) }) }

// block cuts the network between a rank and some others, or mends it.
func block(blocked bool, others ...int) action {
	return func(n *node) {
		for _, other := range others {
			n.ring.blocked[[2]*node{n, n.ring.ranks[other]}] = blocked
		}
	}
}

// reset ends a rank's connections at both ends, and leaves it running.
func reset(n *node) {
	for conn, far := range slices.Clone(n.ends) {
		n.ends[conn].lost, far.node.ends[far.conn].lost = true, true
		n.input(func(m *Machine, at Moment) { m.Disconnected(at, Conn(conn), io.EOF) })
		far.node.input(func(m *Machine, at Moment) { m.Disconnected(at, far.conn, io.EOF) })
	}
}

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
		n.position = Position{Turn: turn, Call: allreduce(count, turn), Inside: true, Awaits: wire.Nobody}
	}
}

func await(peer int, steps uint64) action {
	return func(n *node) { n.position.Awaits, n.position.Steps = peer, steps }
}

// post ends the group in the rank's own name, from its unfinished turn on.
func post(cause wire.Cause, text string) action {
	return func(n *node) {
		n.input(func(m *Machine, at Moment) {
			m.Post(at, wire.Notice{Cause: cause, Culprit: m.config.Rank, Turn: n.position.Unfinished(), Facts: []wire.Fact{failure.Quoted.With(text)}})
		})
	}
}

// closeGroup is a clean close.
func closeGroup(n *node) {
	n.input(func(m *Machine, at Moment) {
		m.Post(at, wire.Notice{Cause: wire.PeerLost, Culprit: m.config.Rank, Turn: at.Position.Unfinished(), Departure: wire.Left})
		m.Close()
	})
	kill(n)
}

// receive waits for a message of tag 7. One of the unmatched tag has come instead.
func receive(peer, unmatched int32) action {
	return func(n *node) {
		n.position.Wait = &wire.Wait{Rank: int32(n.machine.config.Rank), Peer: peer, Tag: 7, Unmatched: unmatched, Age: time.Hour}
	}
}

func (n *node) subject() Subject {
	if n.position.Wait != nil {
		return Message
	}
	return Collective
}

func broken(peer int) action {
	return func(n *node) { n.input(func(m *Machine, at Moment) { m.Broken(at, n.subject(), peer, io.EOF) }) }
}

func diverged(peer int, count uint64) action {
	return func(n *node) {
		n.input(func(m *Machine, at Moment) { m.Diverged(at, peer, allreduce(count, at.Position.Turn)) })
	}
}

func stalled(timeout time.Duration) action {
	return func(n *node) { n.input(func(m *Machine, at Moment) { m.Stalled(at, n.subject(), timeout) }) }
}

func slow(waited time.Duration) action {
	return func(n *node) { n.input(func(m *Machine, at Moment) { m.Slow(at, n.subject(), waited) }) }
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
