package engine

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

const (
	// pauseEvery is how long the executor keeps its caller from checking for signals.
	pauseEvery = 50 * time.Millisecond
	// idlePauseEvery takes its place once a wait has slept through a pause. Each return to Go sets the runtime's
	// monitor thread polling, for up to half a millisecond of CPU; and a signal usually ends a sleep by itself.
	idlePauseEvery = 150 * time.Millisecond
	// clockEvery is how many bytes it handles between looks at the clock.
	clockEvery = 1 << 20
)

// executor runs schedules over links, on the caller's thread. It reports what goes wrong to the watch, and fails a
// call only when a notice comes back.
type executor struct {
	topology  schedule.Topology
	out, in   []link.Link // by peer
	watch     *watch.Watch
	bell      *link.Bell // rung for each notice
	memory    []byte     // a stage for frames that are folded, then the schedule's scratch
	maxGather int64
	timeout   atomic.Int64
	round     schedule.Round
	built     schedule.Call // the call whose whole schedule is in round, if any; loops repeat their calls
	blockEnds []int         // 0, then where each block gathered so far ends
	starts    []int         // of the blocks, in a call with counts
	spinner   spinner
	stats     Stats

	callState
}

// callState is all that is needed to resume a call.
type callState struct {
	active    bool
	turn      uint64
	plan      schedule.Call
	kernel    reduce.Kernel
	buffers   [schedule.Blocks][]byte
	need      int    // the size of Out that the call is waiting for
	undivided []byte // what is left of the sums of a mean
	halted    bool   // the call cannot complete, and awaits the notice that says why

	roundIndex int
	more       bool // another round follows
	steps      uint64

	sending, receiving wire.Header
	sent, stepped      int  // transfers of the round that are done
	sendAt, receiveAt  int  // bytes of the current frames that are, headers included
	staging            bool // the frame being folded goes through the stage
	handled            int  // bytes since the last look at the clock

	waitState
}

type runState int

const (
	failed runState = iota
	paused
	completed
)

// mapMemory gets memory that costs nothing until it is touched, and whose lack is an error.
func mapMemory(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func newExecutor(rank int, roster watch.Roster, options Options, alarm chan<- struct{}) (*executor, error) {
	bell, err := link.NewBell()
	if err != nil {
		return nil, err
	}
	memory, err := mapMemory(schedule.MaxFold + schedule.MaxScratch)
	if err != nil {
		bell.Close()
		return nil, fmt.Errorf("mapping scratch memory: %w", err)
	}
	return &executor{
		topology:  schedule.Topology{Rank: rank, World: len(roster), RingOnly: true},
		out:       make([]link.Link, len(roster)),
		in:        make([]link.Link, len(roster)),
		bell:      bell,
		memory:    memory,
		spinner:   spinner{crowded: rendezvous.OnHost(roster, rank) > runtime.NumCPU()},
		maxGather: options.MaxGatherBytes,
		watch: watch.Start(watch.Config{
			Rank: rank, Roster: roster, Heartbeat: options.HeartbeatTimeout, Log: options.Logger,
			Alarm: func() {
				bell.Ring()
				select {
				case alarm <- struct{}{}:
				default:
				}
			},
		}),
	}, nil
}

func (x *executor) links(yield func(link.Link) bool) {
	for _, l := range slices.Concat(x.out, x.in) {
		if l != nil && !yield(l) {
			return
		}
	}
}

func (x *executor) release() {
	x.watch.Close()
	for l := range x.links {
		l.Close()
	}
	x.bell.Close()
	_ = unix.Munmap(x.memory)
	x.out, x.in, x.memory, x.callState = nil, nil, nil, callState{}
}

func (x *executor) abort(reason string) {
	turn, _ := x.watch.Unfinished()
	x.watch.Post(wire.Notice{Cause: wire.Aborted, Culprit: x.topology.Rank, Turn: turn, Text: fmt.Sprintf(
		"%s aborted the group: %s", x.watch.Roster.Name(x.topology.Rank), reason)})
}

// pending returns the notice that fails the call in progress, or else the next one.
func (x *executor) pending() (wire.Notice, bool) {
	turn, _ := x.watch.Unfinished()
	return x.watch.Verdict(turn)
}

// survive is deferred, and turns a panic into a notice.
func (x *executor) survive() {
	if p := recover(); p != nil {
		x.watch.Post(x.watch.Bug(p))
	}
}

// begin loads a call that has been checked.
func (x *executor) begin(call *Call, d *wire.Call) {
	x.active, x.turn = true, x.watch.Enter(d)
	x.plan = schedule.Call{Kind: d.Kind, Count: int(d.Count), Size: d.DType.Size(), Root: int(d.Root)}
	if call.Counts != nil {
		x.starts, x.plan.Starts = append(x.starts[:0], 0), &x.starts
		for rank, count := range call.Counts {
			x.starts = append(x.starts, x.starts[rank]+count)
		}
	} else if d.Kind == wire.Allgather {
		x.plan.Count *= x.topology.World
	}
	if d.Op == reduce.Mean {
		x.undivided = call.Out
	}
	x.buffers = [...][]byte{schedule.In: call.In, schedule.Out: call.Out, schedule.Scratch: x.memory[schedule.MaxFold:]}
	x.blockEnds = append(x.blockEnds[:0], 0)
	x.sending.SetCall(d)
	op := d.Op
	if x.topology.World == 1 {
		op = reduce.Max // with itself, which leaves a value as it is but for a NaN's payload
	}
	x.kernel, _ = reduce.Lookup(d.DType, op)
	if call.Fold != nil && x.topology.World > 1 {
		x.kernel, x.plan.Stride = reduce.Foreign(call.Fold), call.Stride
	} else if call.Fold != nil {
		x.kernel, _ = reduce.Lookup(reduce.Uint8, op)
	}
	if x.plan != x.built {
		x.nextRound()
	}
}

func (x *executor) nextRound() {
	x.built = schedule.Call{}
	x.more = x.round.Build(&x.topology, &x.plan, x.roundIndex)
	if x.roundIndex == 0 && !x.more && x.plan.Starts == nil && x.sending.Call().Number > 0 {
		x.built = x.plan
	}
	x.roundIndex, x.sent, x.stepped = x.roundIndex+1, 0, 0
}

// run works on the call until it completes, fails, or is due a pause.
func (x *executor) run() runState {
	defer x.survive()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer reduce.EnterDefaultMode().Restore()

	// Through shared memory, a look at the clock takes as long as a send; and the peer is waiting for that.
	if x.topology.Shared && !x.waiting && !x.halted && x.sent < len(x.round.Sends) {
		x.send(&x.round.Sends[x.sent])
	}
	entered := watch.Monotonic()
	x.lastLook = entered
	pauseAt := entered + pauseEvery
	if x.asleep {
		pauseAt = entered + idlePauseEvery
	}
	state := x.loop(pauseAt)
	now := watch.Monotonic()
	x.stats.InCalls += now - entered
	if state == completed {
		x.stats.Calls++
		x.watch.Leave(now)
		x.callState = callState{}
	}
	return state
}

func (x *executor) loop(pauseAt time.Duration) runState {
	for {
		switch {
		case x.sent < len(x.round.Sends) || x.stepped < len(x.round.Steps):
			if x.advance() {
				x.progressed()
			} else if x.need > 0 && !x.halted {
				return paused
			} else if state, over := x.wait(pauseAt); over {
				return state
			}
		case x.more:
			x.nextRound()
		case len(x.undivided) > 0:
			n := min(len(x.undivided), clockEvery)
			x.sending.Call().DType.Divide(x.undivided[:n], x.topology.World)
			x.undivided, x.handled = x.undivided[n:], x.handled+n
		default:
			return completed
		}
		if x.handled >= clockEvery {
			if x.handled = 0; watch.Monotonic() >= pauseAt {
				return paused
			}
		}
	}
}
