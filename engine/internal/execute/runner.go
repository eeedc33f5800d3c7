package execute

import (
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/history"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// stepBytes is about how many bytes the runner handles before it lets the driver look at the clock.
const stepBytes = 1 << 20

// Totals count a group's work.
type Totals struct {
	Calls                    uint64
	BytesSent, BytesReceived uint64
	WireBytesSent            uint64
	InCalls, Waiting         time.Duration
}

// Config is what a runner works with.
type Config struct {
	Topology  schedule.Topology
	Links     *link.Table
	Watch     *watch.Watch
	History   *history.Log
	Memory    Memory // which the runner frees
	MaxGather int64
}

// Runner runs one call's schedule at a time. It is used by one goroutine at a time.
type Runner struct {
	topology schedule.Topology
	links    *link.Table
	watch    *watch.Watch
	history  *history.Log
	memory   Memory
	writer   frame.Writer
	reader   frame.Reader
	blocks   blocks
	shuffle  shuffle
	members  members
	totals   Totals

	frameEnds [schedule.MaxUncollected]uint64 // where the latest sends through shared memory lie

	round schedule.Round
	built cachedRound // the call whose whole schedule is in round, if any; loops repeat their calls

	position
}

type cachedRound struct {
	kind  wire.Kind
	sizes schedule.Call
}

// position is how far the current call has got.
type position struct {
	plan         *call.Plan
	turn         uint64
	entry        uint64 // in the history, or 0
	started      time.Duration
	waitedBefore time.Duration // in earlier calls
	buffers      [schedule.Blocks][]byte
	undivided    []byte        // what is left of the sums of a mean
	dtype        reduce.DType  // of those
	nextPhase    func(*Runner) // follows the schedule, and may start another
	halted       bool          // the call cannot complete, and awaits the notice that says why

	nextRound     int
	moreRounds    bool
	sent, stepped int    // transfers of the round that are done
	steps         uint64 // of all rounds
	bouncing      bool   // the frame being folded goes through the bounce buffer
	handled       int    // bytes since the driver last had its turn

	sending, receiving blockage
	asleep             bool // the watch has been told whom the call waits for
}

// blockage is a link that was not ready at the last attempt. It is zero if there was none.
type blockage struct {
	blocked bool
	link    link.Link // or nil, if it is not up yet
	peer    int
}

// NewRunner returns a runner for a queue to take over.
func NewRunner(config Config) *Runner {
	r := &Runner{topology: config.Topology, links: config.Links, watch: config.Watch, history: config.History, memory: config.Memory}
	r.writer.Buffer, r.reader.Buffer = r.memory.packed, r.memory.unpacked
	r.blocks = newBlocks(r.memory.scratch, config.Topology.World, config.MaxGather)
	return r
}

// close frees the runner's memory, and lets go of the call's.
func (r *Runner) close(waited time.Duration) {
	if r.started != 0 {
		r.record(waited, 0)
	}
	r.memory.Free()
	r.memory, r.blocks, r.shuffle, r.members, r.position = Memory{}, blocks{}, shuffle{}, members{}, position{}
}

// SetTopology changes the topology between calls, as set-up learns more of it.
func (r *Runner) SetTopology(topology schedule.Topology) {
	r.topology, r.built = topology, cachedRound{}
}

// Advance starts the call that a plan describes, or goes on with it, until it would block. The runner keeps and changes
// the plan until the call is over. waited is the lane's total so far.
func (r *Runner) Advance(plan *call.Plan, waited time.Duration) (moved, completed bool) {
	if r.plan == nil {
		r.begin(plan)
		// Through shared memory, a look at the clock takes as long as a send; and the peer is waiting for that.
		if r.topology.Shared && len(r.round.Sends) > 0 {
			r.send(&r.round.Sends[0])
		}
		r.started, r.waitedBefore = watch.Monotonic(), waited
	}
	if moved, completed = r.loop(); !moved {
		return false, false
	}
	r.totals.WireBytesSent = r.writer.WireBytes
	if completed {
		now := watch.Monotonic()
		r.totals.Calls, r.totals.InCalls = r.totals.Calls+1, r.totals.InCalls+now-r.started
		r.record(waited, now)
		r.watch.Leave(now)
		r.position = position{}
		return true, true
	}
	if r.asleep {
		r.asleep = false
		r.watch.Await(wire.Nobody, r.steps)
	}
	if r.handled >= stepBytes {
		r.handled = 0
		r.record(waited, 0)
	}
	return true, false
}

// block reports whether the call is doomed. If not, it tells the sleeper and the watch what the call waits for.
func (r *Runner) block(sleeper *wait.Sleeper, waited time.Duration) (doomed bool) {
	if _, doomed := r.watch.Verdict(r.turn); doomed {
		return true
	}
	awaits := wire.Nobody
	for _, b := range [...]blockage{r.sending, r.receiving} {
		if b.blocked && !r.halted {
			if awaits = b.peer; b.link != nil {
				sleeper.Add(b.link)
			}
		}
	}
	r.asleep = true
	r.watch.Await(awaits, r.steps)
	r.record(waited, 0)
	return false
}

// record enters the call in the history. A quick call is entered only as it ends, which halves the cost.
func (r *Runner) record(waited, ended time.Duration) {
	if waiting := waited - r.waitedBefore; r.entry == 0 {
		r.entry = r.history.Add(history.Collective, &r.plan.Description, wire.Nobody, r.started, waiting, ended)
	} else {
		r.history.Update(r.entry, waiting, ended)
	}
}

func (r *Runner) begin(plan *call.Plan) {
	r.plan, r.turn = plan, r.watch.Enter(&plan.Description)
	r.writer.Begin(&plan.Description)
	r.reader.Begin(&plan.Description)
	r.buffers[schedule.In], r.buffers[schedule.Out], r.buffers[schedule.Scratch] = plan.In, plan.Out, r.memory.scratch
	switch {
	case plan.Members != nil:
		r.beginMembers()
		return
	case plan.Shuffle != 0:
		r.shareLengths()
		return
	case plan.LongBlocks != nil:
		r.blocks.begin(plan.Out)
		r.nextPhase = (*Runner).placeBlocks
	case plan.Staged:
		r.buffers[schedule.Out] = r.memory.staged
	case plan.Description.Op == reduce.Mean && !plan.Sizes.Widens:
		r.undivided, r.dtype = plan.Out, plan.Description.DType
	}
	r.openSchedule()
}

// openSchedule begins the plan's schedule, which it builds unless that is the one in the round already.
func (r *Runner) openSchedule() {
	r.nextRound, r.sent, r.stepped = 0, 0, 0
	if r.built != (cachedRound{r.plan.Description.Kind, r.plan.Sizes}) {
		r.buildRound()
	}
}

// startSchedule begins one of the several schedules that a call may take.
func (r *Runner) startSchedule(algorithm schedule.Algorithm, sizes schedule.Call, in, out []byte) {
	r.plan.Schedule, r.plan.Sizes, r.nextRound = algorithm, sizes, 0
	r.buffers[schedule.In], r.buffers[schedule.Out] = in, out
	r.buildRound()
	r.built = cachedRound{}
}

func (r *Runner) buildRound() {
	plan := r.plan
	r.built = cachedRound{}
	r.moreRounds = r.round.Build(plan.Schedule, &r.topology, &plan.Sizes, r.nextRound)
	// Starts are compared by address. Only the bundle's will do for that, since a change to them drops the cached round.
	if starts := plan.Sizes.Starts; r.nextRound == 0 && !r.moreRounds && (starts == nil || starts == &r.members.bundle.starts) {
		r.built = cachedRound{plan.Description.Kind, plan.Sizes}
	}
	for _, s := range r.round.Sends {
		r.links.To(s.Peer) // so that any new links are dialled side by side
	}
	r.nextRound, r.sent, r.stepped = r.nextRound+1, 0, 0
}

func (r *Runner) loop() (moved, completed bool) {
	for ; !moved || r.handled < stepBytes; moved = true {
		switch {
		case r.halted || r.sent < len(r.round.Sends) || r.stepped < len(r.round.Steps):
			if !r.transfer() {
				return moved, false
			}
		case r.moreRounds:
			r.buildRound()
		case len(r.undivided) > 0:
			n := min(len(r.undivided), stepBytes)
			r.dtype.Divide(r.undivided[:n], r.topology.World)
			r.undivided, r.handled = r.undivided[n:], r.handled+n
		case r.nextPhase != nil:
			nextPhase := r.nextPhase
			r.nextPhase = nil
			nextPhase(r)
		default:
			return true, true
		}
	}
	return true, false
}

// allocate gets the memory for a result whose size the peers chose, or halts.
func (r *Runner) allocate(size int) (result []byte, ok bool) {
	result, err := r.plan.Allocate(size)
	if err != nil {
		r.halt(failure.NoMemoryForGather(r.topology.Rank, size, err))
	}
	return result, err == nil
}

// halt ends the group over something that this rank has seen for itself.
func (r *Runner) halt(notice wire.Notice) {
	r.halted, notice.Turn = true, r.turn
	r.watch.Post(notice)
}
