package schedule

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
)

// value is an element, symbolically: element index of the inputs of n ranks, folded round the ring from first on.
// The zero value is garbage. A running fold of a call that widens takes two places, the second of which has n negated.
type value struct{ index, first, n int32 }

func (v value) upperHalf() value { return value{v.index, v.first, -v.n} }

// operand reads element i of the count that a span holds.
func operand(span []value, i, count int) value {
	switch {
	case len(span) == count:
		return span[i]
	case len(span) == 2*count && span[2*i].n > 1 && span[2*i+1] == span[2*i].upperHalf():
		return span[2*i]
	default:
		return value{}
	}
}

// fold gives garbage unless one operand is the very rank that the other's fold needs next. Operators commute.
func fold(a, b value, world int) value {
	for range 2 {
		if a.n > 0 && b.n == 1 && a.index == b.index && int(a.first+a.n)%world == int(b.first) {
			return value{a.index, a.first, a.n + 1}
		}
		a, b = b, a
	}
	return value{}
}

type rankSet [1024 / 64]uint64

func (s *rankSet) add(other *rankSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *rankSet) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// knowledge is what a rank has after some step.
type knowledge struct {
	heard  rankSet
	stages int
}

type frame struct {
	call   *testCall
	length int
	values []value
	heard  rankSet // that the sender had heard from
	stages int     // crossings of the network, one after another, up to its arrival
}

// machine runs one rank's schedule by the runner's rules.
type machine struct {
	call          *testCall
	rounds        []Round
	memory        [Blocks + 1][]value // nil, when only the flow of frames is of interest
	inbox         map[int][]frame
	staged        *frame
	writtenBack   [][]value // what the peer has left in place of this rank's frames, and is not collected yet
	collected     int       // frames of this round
	sent, stepped int
	known         []knowledge // at the start of the round, and after each of its steps
	sendStages    int
	sawMismatch   bool
}

func allRounds(t Topology, c *testCall) (rounds []Round) {
	for more := true; more; {
		var r Round
		more = r.Build(algorithms[c.Kind], &t, &c.Call, len(rounds))
		rounds = append(rounds, r)
	}
	return rounds
}

func (m *machine) writesBack() bool {
	steps := m.rounds[0].Steps
	return len(steps) > 0 && steps[0].Action == FoldBack
}

func (m *machine) latest() knowledge { return m.known[len(m.known)-1] }

func (m *machine) finished() bool {
	for len(m.rounds) > 0 && m.sent == len(m.rounds[0].Sends) && m.stepped == len(m.rounds[0].Steps) {
		m.rounds, m.sent, m.stepped, m.collected = m.rounds[1:], 0, 0, 0
		m.known = append(m.known[:0], m.latest())
	}
	return len(m.rounds) == 0
}

func (m *machine) span(s Span) []value {
	if m.memory[s.Buffer] == nil || s.Length == 0 {
		return nil
	}
	return m.memory[s.Buffer][s.Offset/m.call.Size : (s.Offset+s.Length)/m.call.Size]
}

// accepts reports whether the machine would read a frame from that peer right now.
func (m *machine) accepts(peer int) bool {
	if m.finished() || m.sawMismatch || m.staged != nil || m.stepped == len(m.rounds[0].Steps) {
		return false
	}
	s := m.rounds[0].Steps[m.stepped]
	return s.Peer == peer && s.Action != Collect && (s.Action == Fold || s.After <= m.sent)
}

// network connects machines by links that hold either any number of frames, or not a single byte.
type network struct {
	machines   []*machine
	unbuffered bool
	hosts      []int // by rank
}

func (n *network) send(rank int) bool {
	m := n.machines[rank]
	if m.finished() || m.sawMismatch || m.sent == len(m.rounds[0].Sends) {
		return false
	}
	s := m.rounds[0].Sends[m.sent]
	peer := n.machines[s.Peer]
	// Write-back is only for links whose queue holds several frames.
	if s.After > m.stepped || n.unbuffered && !m.writesBack() && (!peer.accepts(rank) || len(peer.inbox[rank]) > 0) {
		return false
	}
	// A send can count only on the steps that it waits for.
	known := m.known[s.After]
	m.sendStages = max(m.sendStages, known.stages)
	sent := frame{m.call, s.From.Length, append([]value(nil), m.span(s.From)...), known.heard, m.sendStages}
	if n.hosts != nil && n.hosts[rank] != n.hosts[s.Peer] {
		sent.stages++
	}
	peer.inbox[rank] = append(peer.inbox[rank], sent)
	m.sent++
	return true
}

func (n *network) step(rank int) bool {
	m := n.machines[rank]
	if m.finished() || m.sawMismatch || m.stepped == len(m.rounds[0].Steps) {
		return false
	}
	s := m.rounds[0].Steps[m.stepped]
	if queue := m.inbox[s.Peer]; len(queue) > 0 && m.accepts(s.Peer) {
		m.staged, m.inbox[s.Peer] = &queue[0], queue[1:]
		m.sawMismatch = m.staged.call != m.call
		return true
	}
	if s.Action == Collect {
		return m.collect(s)
	}
	if s.After > m.sent || s.Peer != Local && m.staged == nil {
		return false
	}
	var payload []value
	known := m.latest()
	if s.Peer == Local {
		payload = m.span(s.From)
	} else {
		if m.staged.length != frameLength(s) {
			panic(fmt.Sprintf("rank %d expects %d bytes, and gets %d", rank, frameLength(s), m.staged.length))
		}
		known.heard.add(&m.staged.heard)
		payload, known.stages, m.staged = m.staged.values, max(known.stages, m.staged.stages), nil
	}
	m.known = append(m.known, known)
	if n.apply(m, s, payload); s.Action == FoldBack {
		peer := n.machines[s.Peer]
		peer.writtenBack = append(peer.writtenBack, append([]value(nil), m.span(s.To)...))
	}
	m.stepped++
	return true
}

func (m *machine) collect(s Step) bool {
	if len(m.writtenBack) == 0 {
		return false
	}
	if s.After != m.collected+1 || m.sent > m.collected+MaxUncollected || s.To.Length != m.rounds[0].Sends[m.collected].From.Length {
		panic(fmt.Sprintf("%+v collects frame %d, with %d sent", s, m.collected, m.sent))
	}
	copy(m.span(s.To), m.writtenBack[0])
	m.writtenBack, m.known = m.writtenBack[1:], append(m.known, m.latest())
	m.collected, m.stepped = m.collected+1, m.stepped+1
	return true
}

func (n *network) apply(m *machine, s Step, payload []value) {
	to := m.span(s.To)
	switch {
	case s.To.Buffer == Blocks && s.Peer == Local:
		copy(to, m.memory[In])
	case s.Action == Copy || len(n.machines) == 1:
		copy(to, payload)
	default:
		with, world := m.span(s.With), len(n.machines)
		count := min(len(with), len(payload))
		for i := range count {
			switch v := fold(operand(with, i, count), operand(payload, i, count), world); {
			case m.call.Widens && len(to) == 2*count:
				to[2*i], to[2*i+1] = v, v.upperHalf()
			case len(to) != count || m.call.Widens && int(v.n) < world: // which is rounded too soon
				to[i] = value{}
			default:
				to[i] = v
			}
		}
	}
}

// frameLength is that of the frame that a step receives.
func frameLength(s Step) int {
	if s.Action == Fold || s.Action == FoldBack {
		return s.From.Length
	}
	return s.To.Length
}

// run moves the machines in a random order, each in bursts so that some get far ahead, until none can move.
func (n *network) run(random *rand.Rand) {
	order := random.Perm(2 * len(n.machines))
	for moved := true; moved; {
		moved = false
		for _, turn := range order {
			move := n.send
			if turn%2 == 1 {
				move = n.step
			}
			for burst := 1 << random.IntN(6); burst > 0 && move(turn/2); burst-- {
				moved = true
			}
		}
	}
}

func newMachine(rank int, call *testCall, rounds []Round) *machine {
	m := &machine{call: call, rounds: rounds, inbox: map[int][]frame{}, known: make([]knowledge, 1)}
	m.known[0].heard[rank/64] = 1 << (rank % 64)
	return m
}
