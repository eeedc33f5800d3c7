package judge

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed of the simulation")
	seeds     = flag.Uint64("seeds", 2000, "how many seeds the simulation runs")
)

const (
	connectTimeout = 10 * time.Second
	callTimeout    = 20 * time.Second
	atOnce         = time.Second // within which all ranks learn of a kill, an abort or a close
	afterSilence   = heartbeat + 3500*ms
)

// Each seed draws a job of barriers and some faults, and runs the same way every time.
func TestSimulation(t *testing.T) {
	const batch = 500
	for first := *firstSeed; first < *firstSeed+*seeds; first += batch {
		t.Run(fmt.Sprint(first), func(t *testing.T) {
			t.Parallel()
			for seed := first; seed < min(first+batch, *firstSeed+*seeds); seed++ {
				if problem := newTrial(seed).run(); problem != "" {
					t.Errorf("seed %d: %s", seed, problem)
				}
			}
		})
	}
}

// worker plays one rank's runner. Each of its calls is a barrier of a few steps. The first is set-up's.
type worker struct {
	*node
	all     []*worker
	offsets []int // in each step it sends to the rank that is so far ahead
	calls   uint64
	think   func() time.Duration // between two calls

	step     int
	arrived  map[[2]uint64]bool // by turn and step
	hungUp   map[int]bool       // the peers whose links have ended
	halted   bool
	finished bool
	child    *worker // in the group that is split from this one, or nil
}

func (w *worker) rank() int { return w.machine.config.Rank }

func (w *worker) peer(distance int) *worker { return w.all[(w.rank()+distance+len(w.all))%len(w.all)] }

func (w *worker) isOver() bool { return w.down || w.verdict != nil || w.finished }

// deliver passes something along a data link, which TCP keeps trying until the network lets it through.
func (w *worker) deliver(to *worker, arrive func()) {
	w.ring.schedule(w.ring.now+w.ring.latency, func() {
		if w.ring.joins(w.node, to.node) {
			arrive()
			to.advance()
		} else if !to.isOver() {
			w.ring.schedule(w.ring.now+200*ms, func() { w.deliver(to, arrive) })
		}
	})
}

func (w *worker) startCall() {
	switch {
	case w.isOver():
	case w.position.Turn == w.calls:
		w.finished = true
		closeGroup(w.node)
	default:
		enter(5)(w.node)
		w.step = 0
		turn := w.position.Turn
		w.ring.schedule(w.ring.now+callTimeout, func() {
			if w.position.Turn == turn && w.position.Inside && !w.halted {
				stalled(callTimeout)(w.node)
			}
		})
		w.send()
		w.advance()
	}
}

func (w *worker) send() {
	to, token := w.peer(w.offsets[w.step]), [2]uint64{w.position.Turn, uint64(w.step)}
	w.unsent++
	w.deliver(to, func() { to.arrived[token], w.unsent = true, w.unsent-1 })
}

func (w *worker) advance() {
	for !w.isOver() && w.position.Inside && !w.halted {
		from := w.peer(-w.offsets[w.step]).rank()
		if !w.arrived[[2]uint64{w.position.Turn, uint64(w.step)}] {
			await(from, uint64(w.step))(w.node)
			if w.checkVerdict(); w.hungUp[from] && w.verdict == nil {
				w.halted, w.position.Awaits = true, wire.Nobody
				broken(from)(w.node)
			}
			return
		}
		if w.step, w.position.Awaits = w.step+1, wire.Nobody; w.step < len(w.offsets) {
			w.send()
			continue
		}
		w.position.Inside, w.finishedAt = false, w.ring.now
		if w.position.Turn == 1 {
			w.report(Formed{})
		}
		w.ring.schedule(w.ring.now+w.think(), w.startCall)
	}
}

func (w *worker) hangUp() {
	for _, offset := range w.offsets {
		to := w.peer(offset)
		w.deliver(to, func() { to.hungUp[w.rank()] = true })
	}
}

// trial is one seed's run.
type trial struct {
	*ring
	random  *rand.Rand
	workers []*worker // of the job's group
	groups  [][]*worker
	story   []string

	atFault   map[int]bool
	harmAt    time.Duration // of the last fault that must end the job
	learnedIn time.Duration // or 0, if there has been none
	inSetUp   bool          // it came before all had joined
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (t *trial) within(most time.Duration) time.Duration {
	return time.Duration(t.random.Int64N(int64(most)))
}

func newTrial(seed uint64) *trial {
	random := rand.New(rand.NewPCG(seed, 1))
	world, latency, thinks := 2+random.IntN(11), pick(random, 50*time.Microsecond, ms, 5*ms), pick(random, ms, 20*ms, 300*ms)
	t := &trial{ring: newEmptyRing(latency), random: random, atFault: map[int]bool{}}
	t.delay = func() time.Duration { return latency/2 + t.within(latency) }
	t.story = append(t.story, fmt.Sprintf("%d ranks, %v apart, that think for up to %v", world, latency, thinks))
	everybody := make([]int, world)
	for rank := range everybody {
		everybody[rank] = rank
	}
	t.workers = t.startGroup(everybody, 0, thinks)
	if part := random.Perm(world)[:2+random.IntN(world-1)]; random.IntN(3) == 0 {
		t.story = append(t.story, fmt.Sprint("a split of the ranks ", part))
		for rank, child := range t.startGroup(part, t.within(100*latency), thinks) {
			parent := t.workers[part[rank]]
			parent.child, parent.onNotice = child, func(notice wire.Notice) {
				child.report(ParentFailed{notice, parent.machine.config.Roster, part})
			}
		}
	}
	span := pick(random, 20*latency, 200*latency, 4*thinks)
	for range pick(random, 0, 1, 2) {
		t.plan(t.within(span), t.drawMishap)
	}
	for range pick(random, 0, 1, 1, 2, 2, 3) {
		t.plan(t.within(span)+pick(random, 0, 0, 300*ms), t.drawHarm)
	}
	return t
}

// startGroup has a group form from some time on. Its ranks are processes of the job, by number.
func (t *trial) startGroup(processes []int, from, thinks time.Duration) (workers []*worker) {
	var offsets []int
	for offset, isRing := 1, t.random.IntN(3) == 0; offset < len(processes); offset = map[bool]int{true: offset + 1, false: 2 * offset}[isRing] {
		offsets = append(offsets, map[bool]int{true: 1, false: offset}[isRing])
	}
	calls := 2 + t.random.Uint64N(8)
	for _, n := range t.addGroup(processes) {
		w := &worker{node: n, offsets: offsets, calls: calls, arrived: map[[2]uint64]bool{}, hungUp: map[int]bool{}}
		w.think, w.onExit, w.blocksItself = func() time.Duration { return t.within(thinks) }, w.hangUp, true
		workers = append(workers, w)
	}
	for _, w := range workers {
		w.all = workers
		t.schedule(from+t.within(10*t.latency), func() { t.join(w, t.now+connectTimeout) })
	}
	t.groups = append(t.groups, workers)
	return workers
}

// join connects a rank to the next, and has it start once it has both of its neighbours.
func (t *trial) join(w *worker, deadline time.Duration) {
	next, has := w.peer(1), func(side Side) bool {
		return slices.ContainsFunc(w.machine.neighbours, func(n neighbour) bool { return n.side == side })
	}
	if !w.isOver() && !has(Next) && !next.down && t.joins(w.node, next.node) {
		w.connect(next.node)
	}
	_, failed := w.machine.Verdict(1)
	switch missing := map[bool]*worker{false: next, true: w.peer(-1)}[has(Next)]; {
	case w.isOver():
	case failed:
		w.fail(NoSubject)
	case has(Next) && has(Previous):
		w.startCall()
	case t.now >= deadline:
		w.report(CannotConnect{missing.rank(), []wire.Fact{failure.Quoted.With(errors.New("it never came"))}})
		w.fail(NoSubject)
	default:
		t.schedule(t.now+min(max(t.latency, (t.now+connectTimeout-deadline)/4), 200*ms), func() { t.join(w, deadline) })
	}
}

func (t *trial) plan(at time.Duration, draw func(*worker) (string, func())) {
	w := pick(t.random, t.workers...)
	what, strike := draw(w)
	t.story = append(t.story, fmt.Sprintf("at %v, rank %d: %s", at, w.rank(), what))
	t.schedule(at, strike)
}

// inProcess does something to a rank in each of its groups.
func inProcess(w *worker, act action) {
	for ; w != nil; w = w.child {
		act(w.node)
	}
}

func (t *trial) cutOff(processes []int, change int) {
	for _, inside := range processes {
		for outside := range t.workers {
			if !slices.Contains(processes, outside) {
				t.blocked[[2]int{inside, outside}] += change
			}
		}
	}
}

// drawMishap draws a fault of the network that the job must get over.
func (t *trial) drawMishap(w *worker) (string, func()) {
	switch t.random.IntN(3) {
	case 0:
		return "its connections are reset", func() { inProcess(w, reset) }
	case 1:
		return "all connections are reset", func() {
			for _, each := range t.workers {
				inProcess(each, reset)
			}
		}
	default:
		lasts := t.within(400 * ms)
		return fmt.Sprint("it is cut off for ", lasts), func() {
			t.cutOff([]int{w.rank()}, 1)
			t.schedule(t.now+lasts, func() { t.cutOff([]int{w.rank()}, -1) })
		}
	}
}

// drawHarm draws a fault that ends the job, unless the job is through by then.
func (t *trial) drawHarm(w *worker) (string, func()) {
	world := len(t.workers)
	switch t.random.IntN(8) {
	case 0, 1:
		return "it is killed", func() {
			t.harms(atOnce, w.rank())
			inProcess(w, kill)
		}
	case 2, 3:
		return "it freezes", func() { t.harms(afterSilence, w.rank()); inProcess(w, freeze) }
	case 4:
		part := t.random.Perm(world)[:1+t.random.IntN(world/2)]
		return fmt.Sprint("ranks ", part, " are cut off for good"), func() { t.harms(afterSilence, part...); t.cutOff(part, 1) }
	case 5:
		return "its link to the next rank fails for good", func() {
			// No heartbeats pass on a link between ranks that are no neighbours in a split.
			t.harms(afterSilence + callTimeout*time.Duration(len(t.groups)-1))
			t.blocked[[2]int{w.rank(), w.peer(1).rank()}]++
		}
	case 6:
		return "it aborts", func() {
			if t.harms(atOnce, w.rank()); !w.isOver() {
				w.report(Aborted{"a test"})
				w.fail(NoSubject)
			}
		}
	default:
		return "it closes early", func() {
			if t.harms(atOnce, w.rank()); !w.isOver() && w.position.Turn > 1 {
				w.finished, w.unsent = true, 0
				closeGroup(w.node)
			}
		}
	}
}

func (t *trial) harms(learnedIn time.Duration, ranks ...int) {
	if learnedIn > atOnce && t.learnedIn > atOnce { // one silence may hide another until its own time is up
		learnedIn = max(learnedIn, t.learnedIn) + heartbeat
	}
	t.harmAt, t.learnedIn = t.now, max(t.learnedIn, learnedIn)
	t.inSetUp = t.inSetUp || slices.ContainsFunc(slices.Concat(t.groups...), func(w *worker) bool { return !w.machine.formed })
	for _, rank := range ranks {
		t.atFault[rank] = true
	}
}

func (t *trial) run() (problem string) {
	all := slices.Concat(t.groups...)
	for t.now < time.Minute && slices.ContainsFunc(all, func(w *worker) bool { return !w.isOver() }) {
		t.runUntil(t.now + 50*ms)
	}
	for _, group := range t.groups {
		for _, w := range group {
			if problem := t.check(w); problem != "" {
				for _, w := range all {
					if w.verdict != nil {
						t.story = append(t.story, fmt.Sprintf("rank %d in turn %d at %v: %s", w.process, w.position.Turn, w.failedAt, w.sentence()))
					}
				}
				return fmt.Sprintf("rank %d %s\n%s", w.process, problem, strings.Join(t.story, "\n"))
			}
		}
	}
	return ""
}

// mayBeNamed reports whether a rank is at fault, or reaches no more than half of those that have not closed its group.
func (t *trial) mayBeNamed(w *worker) bool {
	open := slices.DeleteFunc(slices.Clone(w.all), func(other *worker) bool { return other.finished && other != w })
	reached := slices.DeleteFunc(slices.Clone(open), func(other *worker) bool { return !t.joins(w.node, other.node) })
	return t.atFault[w.process] || 2*len(reached) <= len(open)
}

// check says what is wrong with a rank's end.
func (t *trial) check(w *worker) (problem string) {
	limit := t.harmAt + t.learnedIn + 700*ms // for an outage, and for a rank's own thinking
	if t.inSetUp {
		limit += connectTimeout
	}
	if w.verdict != nil && slices.ContainsFunc(w.verdict.Facts, failure.Unreached.Is) { // a gap is closed one rank at a time
		limit += time.Duration(len(w.all)) * heartbeat
	}
	switch {
	case !w.isOver():
		return "hangs"
	case w.verdict == nil:
		return ""
	case t.learnedIn == 0:
		return "fails over a fault that should heal"
	case w.failedAt > limit:
		return "learns too late"
	case w.verdict.Culprit != wire.Nobody && !t.mayBeNamed(w.all[w.verdict.Culprit]) && w.verdict.Cause != wire.Rendezvous:
		return "names a healthy rank"
	}
	return ""
}
