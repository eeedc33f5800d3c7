package execute

import (
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/history"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// clockEvery is how many bytes the runner handles between looks at the clock.
const clockEvery = 1 << 20

// State is how a spell of work on a call ended.
type State int

// The states. Failed is zero, so that a recovered panic gives it.
const (
	Failed State = iota // a notice is pending
	Paused              // the caller may check for signals, and must then run the call on
	Completed
)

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
	Bell      *link.Bell // rung for each notice, and each new link
	History   *history.Log
	Home      wait.Home
	MaxGather int64
}

// Runner runs one call's schedule at a time. It is used by one goroutine at a time.
type Runner struct {
	topology schedule.Topology
	links    *link.Table
	watch    *watch.Watch
	history  *history.Log
	memory   memory
	writer   frame.Writer
	reader   frame.Reader
	waiter   waiter
	blocks   blocks
	shuffle  shuffle
	members  members
	totals   Totals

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
	sequel       func(*Runner) // follows the schedule, and may start another
	halted       bool          // the call cannot complete, and awaits the notice that says why

	nextRound     int
	moreRounds    bool
	sent, stepped int    // transfers of the round that are done
	steps         uint64 // of all rounds
	bouncing      bool   // the frame being folded goes through the bounce buffer
	handled       int    // bytes since the last look at the clock
}

// memory is one mapping, which costs nothing until it is touched.
type memory struct {
	whole   []byte
	bounce  []byte // takes a frame that is folded after it has arrived
	joined  []byte // holds a frame that is sent from several parts
	scratch []byte // the schedule's
	staged  []byte // stands in for a caller's buffer
}

// MapMemory gets memory outside Go's heap, where a shortage is an error and not a crash. unix.Munmap frees it.
func MapMemory(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// NewRunner returns a runner, which must be closed.
func NewRunner(config Config) (*Runner, error) {
	const slice = schedule.MaxSlice
	whole, err := MapMemory(2*slice + 2*frame.MaxPacked + schedule.MaxScratch + schedule.MaxStaged)
	if err != nil {
		return nil, fmt.Errorf("mapping scratch memory: %w", err)
	}
	r := &Runner{topology: config.Topology, links: config.Links, watch: config.Watch, history: config.History}
	r.memory.whole = whole
	take := func(size int) (part []byte) {
		part, whole = whole[:size], whole[size:]
		return part
	}
	r.memory.bounce, r.memory.joined, r.memory.scratch = take(slice), take(slice), take(schedule.MaxScratch)
	r.memory.staged = take(schedule.MaxStaged)
	r.writer.Buffer, r.reader.Buffer = take(frame.MaxPacked), take(frame.MaxPacked)
	r.blocks = newBlocks(r.memory.scratch, config.Topology.World, config.MaxGather)
	r.waiter.watch, r.waiter.sleeper.Bell, r.waiter.spinner.Home = config.Watch, config.Bell, config.Home
	r.waiter.onSleep = func() { r.record(0) }
	return r, nil
}

// Close frees the runner's memory, and lets go of the call's.
func (r *Runner) Close() {
	_ = unix.Munmap(r.memory.whole)
	r.memory, r.blocks, r.shuffle, r.members, r.position = memory{}, blocks{}, shuffle{}, members{}, position{}
}

// SetTopology changes the topology between calls, as set-up learns more of it.
func (r *Runner) SetTopology(topology schedule.Topology) {
	r.topology, r.built = topology, cachedRound{}
}

// Timeout is the longest that a call may go without progress. Any goroutine may ask.
func (r *Runner) Timeout() time.Duration { return time.Duration(r.waiter.timeout.Load()) }

// SetTimeout changes the timeout, from any goroutine.
func (r *Runner) SetTimeout(timeout time.Duration) { r.waiter.timeout.Store(int64(timeout)) }

// Run starts the call that a plan describes, or goes on with it after a pause. The runner keeps and changes the
// plan until the call is over.
func (r *Runner) Run(plan *call.Plan) State {
	defer r.watch.RecoverPanic()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer reduce.EnterDefaultMode().Restore()

	isNew := r.plan == nil
	if isNew {
		r.begin(plan)
		// Through shared memory, a look at the clock takes as long as a send; and the peer is waiting for that.
		if r.topology.Shared && len(r.round.Sends) > 0 {
			r.send(&r.round.Sends[0])
		}
	}
	entered := watch.Monotonic()
	if r.waiter.enter(entered); isNew {
		r.started, r.waitedBefore = entered, r.waiter.total
	}
	state := r.loop()
	now := watch.Monotonic()
	r.totals.InCalls += now - entered
	r.totals.Waiting, r.totals.WireBytesSent = r.waiter.total, r.writer.WireBytes
	if state != Completed {
		r.record(0)
		return state
	}
	r.totals.Calls++
	r.record(now)
	r.watch.Leave(now)
	r.position = position{}
	return state
}

// record enters the call in the history. A quick call is entered only as it ends, which halves the cost.
func (r *Runner) record(ended time.Duration) {
	if waiting := r.waiter.total - r.waitedBefore; r.entry == 0 {
		r.entry = r.history.Add(history.Collective, &r.plan.Description, wire.Nobody, r.started, waiting, ended)
	} else {
		r.history.Update(r.entry, waiting, ended)
	}
}

func (r *Runner) begin(plan *call.Plan) {
	r.plan, r.turn = plan, r.watch.Enter(&plan.Description)
	r.waiter.ownTimeout = plan.Timeout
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
		r.sequel = (*Runner).placeBlocks
	case plan.Staged:
		r.buffers[schedule.Out] = r.memory.staged
	case plan.Description.Op == reduce.Mean:
		r.undivided, r.dtype = plan.Out, plan.Description.DType
	}
	if r.built != (cachedRound{plan.Description.Kind, plan.Sizes}) {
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
	if r.nextRound == 0 && !r.moreRounds && plan.Sizes.Starts == nil {
		r.built = cachedRound{plan.Description.Kind, plan.Sizes}
	}
	for _, s := range r.round.Sends {
		r.links.To(s.Peer) // so that any new links are dialled side by side
	}
	r.nextRound, r.sent, r.stepped = r.nextRound+1, 0, 0
}

func (r *Runner) loop() State {
	for {
		switch {
		case r.halted || r.sent < len(r.round.Sends) || r.stepped < len(r.round.Steps):
			if r.advance() {
				r.waiter.progressed(r.steps)
			} else if state, over := r.waiter.wait(r.turn, r.steps, r.halted); over {
				return state
			}
		case r.moreRounds:
			r.buildRound()
		case len(r.undivided) > 0:
			n := min(len(r.undivided), clockEvery)
			r.dtype.Divide(r.undivided[:n], r.topology.World)
			r.undivided, r.handled = r.undivided[n:], r.handled+n
		case r.sequel != nil:
			sequel := r.sequel
			r.sequel = nil
			sequel(r)
		default:
			return Completed
		}
		if r.handled >= clockEvery {
			if r.handled = 0; watch.Monotonic() >= r.waiter.pauseAt {
				return Paused
			}
		}
	}
}

// allocate gets the memory for a result whose size the peers chose, or halts.
func (r *Runner) allocate(size int) (result []byte, ok bool) {
	result, err := r.plan.Allocate(size)
	if rank := r.topology.Rank; err != nil {
		r.halt(wire.Aborted, rank, fmt.Sprintf("%s aborted the group: it has no memory for a gather of %d bytes (%v)",
			r.watch.Roster.Name(rank), size, err))
	}
	return result, err == nil
}

func (r *Runner) halt(cause wire.Cause, culprit int, text string) {
	r.halted = true
	r.watch.Post(wire.Notice{Cause: cause, Culprit: culprit, Turn: r.turn, Text: text})
}
