package binding

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine"
	"silvic-net/engine/internal/mailbox"
)

// Receives from any rank have a tag of their own, since beside others they could deadlock a correct program.
const anyRankTag, anyRankLength = 2, 3

// route is what keeps messages in order.
type route struct{ from, to, tag int }

// half is a send or a receive. A receive's number and length are what the model expects of it.
type half struct {
	route
	number, length int
}

func (h *half) contents() []int64 {
	data := make([]int64, h.length)
	for i := range data {
		data[i] = int64(h.from<<40 | h.tag<<32 | h.number<<16 + i)
	}
	return data
}

// step is a collective, or else a send, a receive or both.
type step struct {
	send, receive     *half
	async, collective bool
}

// model writes the ranks' programs. Their blocking steps follow one order, so they cannot deadlock.
type model struct {
	*rand.Rand
	programs [][]step
	sent     map[route]int
	owed     []*half // messages whose receives are not in a program yet, oldest first
}

func (m *model) add(rank int, s step) {
	program := m.programs[rank]
	if n := len(program) - 1; n >= 0 && s.receive != nil && m.IntN(2) == 0 {
		if last := &program[n]; last.send != nil && last.receive == nil && last.async == s.async {
			last.receive = s.receive
			return
		}
	}
	m.programs[rank] = append(program, s)
}

// receiveOwed adds the receives of the owed messages that pass a test, oldest first.
func (m *model) receiveOwed(due func(*half) bool) {
	m.owed = slices.DeleteFunc(m.owed, func(h *half) bool {
		if !due(h) {
			return false
		}
		m.add(h.to, step{receive: h, async: m.IntN(3) == 0})
		return true
	})
}

func (m *model) send(r route) {
	h := &half{r, m.sent[r], []int{0, 1, 1, 40, 500, 8192, 8193, 40_000}[m.IntN(8)]}
	if m.sent[r]++; r.tag == anyRankTag {
		h.length = anyRankLength
	}
	async := r.from == r.to || r.tag == anyRankTag || m.IntN(2) == 0
	sameRoute := func(other *half) bool { return other.route == r }
	m.add(r.from, step{send: h, async: async})
	if m.owed = append(m.owed, h); !async || m.IntN(3) == 0 {
		m.receiveOwed(sameRoute)
	}
}

// programs drops a rank now and then, whose program ends early. It closes while the others go on.
func programs(seed uint64, world int) [][]step {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 0)), programs: make([][]step, world), sent: map[route]int{}}
	live := m.Perm(world)
	for range 150 {
		switch n := m.IntN(50); {
		case n == 0 && len(live) > 2:
			m.receiveOwed(func(h *half) bool { return h.from == live[0] || h.to == live[0] })
			live = live[1:]
		case n < 3 && len(live) == world:
			for rank := range world {
				m.add(rank, step{collective: true})
			}
		default:
			m.send(route{live[m.IntN(len(live))], live[m.IntN(len(live))], m.IntN(3)})
		}
	}
	m.receiveOwed(func(*half) bool { return true })
	return m.programs
}

// follow runs a rank's program, closes its group, and then compares what it received with the model.
func follow(g *Group, program []step) error {
	type result struct {
		*half
		got  []int64
		done *outcome
	}
	var results []result
	for i, s := range program {
		if s.collective {
			if err := g.Barrier(); err != nil {
				return err
			}
			continue
		}
		var send, receive *Message
		r := result{half: s.receive}
		if s.send != nil {
			send = message(s.send.contents(), s.send.to, s.send.tag)
		}
		if s.receive != nil {
			r.got = make([]int64, r.length)
			if receive = message(r.got, r.from, r.tag); r.tag == anyRankTag {
				receive.Peer = engine.AnyRank
			}
		}
		if s.async {
			r.done = submitMessages(g, int64(i+1), send, receive)
		} else if r.done = exchange(g, send, receive); r.done.err != nil {
			return r.done.err
		}
		results = append(results, r)
	}
	var errs []error
	received := map[route]int{}
	for _, r := range results {
		if errs = append(errs, r.done.wait()); r.half == nil {
			continue
		}
		want := *r.half
		if r.tag == anyRankTag {
			want.from = r.done.source
			want.number = received[want.route]
			received[want.route]++
		}
		if r.done.source != want.from || !slices.Equal(r.got, want.contents()) {
			errs = append(errs, fmt.Errorf("the receive of %+v got another message", want))
		}
	}
	return errors.Join(append(errs, g.Close())...)
}

func TestRandomProgramsReceiveWhatAPlainModelSays(t *testing.T) {
	defer func(usual int) { mailbox.FullCredit = usual }(mailbox.FullCredit)
	for seed := range uint64(36) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			world := 2 + int(seed%4)
			mailbox.FullCredit = []int{200, 5000, 70_000}[seed%3]
			group, all := newGroup(t, world, engine.Options{TCPOnly: seed/12 == 1}), programs(seed, world)
			require.NoError(t, together(world, func(r int) error { return follow(group[r], all[r]) }))
		})
	}
}
