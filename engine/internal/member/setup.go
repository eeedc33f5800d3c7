package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/execute"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// setUpGrace is how long a failing set-up lingers, so that the best account of the failure reaches every rank.
const setUpGrace = 200 * time.Millisecond

// setUp is a group that is forming. Its failures travel as notices, like any other.
type setUp struct {
	*Member
	topology schedule.Topology
	meeting  *rendezvous.Meeting
	deadline time.Time
	alarm    chan struct{} // holds a token once there is a new notice
}

// Join forms a group, or returns the notice that says why it did not form. It takes over the listener.
func Join(ctx context.Context, listener net.Listener, config rendezvous.Config, within time.Duration) (*Member, wire.Notice) {
	s := &setUp{deadline: time.Now().Add(within), alarm: make(chan struct{}, 1)}
	if err := s.equip(config); err != nil {
		_ = listener.Close()
		return nil, wire.Notice{Culprit: config.Rank, Text: rendezvous.Explain(err).Error()}
	}
	config.OnFault = s.report
	s.meeting = rendezvous.Open(listener, config)
	stop := context.AfterFunc(ctx, func() { s.postAbort(context.Cause(ctx).Error()) })
	formed := s.form()
	stop()
	s.meeting.Close()
	if !formed {
		notice, _ := s.watch.Pending()
		s.release()
		return nil, notice
	}
	s.Transports, s.Queue = transports(s.Links), execute.NewQueue(s.Runner, s.release)
	return s.Member, wire.Notice{}
}

// equip makes the parts that need no peer.
func (s *setUp) equip(config rendezvous.Config) error {
	bell, err := link.NewBell()
	if err != nil {
		return err
	}
	world := len(config.Roster)
	s.topology = schedule.Topology{Rank: config.Rank, World: world, RingOnly: true}
	s.Member = &Member{Rank: config.Rank, World: world, Links: link.NewTable(world), bell: bell}
	s.watch = watch.Start(watch.Config{
		Rank: config.Rank, Roster: config.Roster, Heartbeat: config.Heartbeat, Log: config.Log,
		Alarm: func() {
			bell.Ring()
			select {
			case s.alarm <- struct{}{}:
			default:
			}
		},
	})
	s.Runner, err = execute.NewRunner(execute.Config{
		Topology: s.topology, Links: s.Links, Watch: s.watch, Bell: bell, MaxGather: config.Settings.MaxGatherBytes,
		Crowded: rendezvous.OnHost(config.Roster, config.Rank) > runtime.NumCPU(),
	})
	if err != nil {
		s.release()
	}
	return err
}

// form reports whether the ring formed. If not, a notice is pending.
//
// The ring comes first, so that a missing rank is seen by its two neighbours alone. Over it, the ranks agree on the
// topology, which decides what other links they need.
func (s *setUp) form() bool {
	if s.topology.World == 1 {
		return true
	}
	to, from := s.topology.Peers()
	if !s.connect(to, from, true) {
		return false
	}
	_, shared := s.Links.Out[to[0]].(link.Lender)
	facts := []byte{truth(rendezvous.OnHost(s.watch.Roster, s.topology.Rank) == s.topology.World), truth(shared)}
	if !s.agree(facts) {
		return false
	}
	s.topology.OneHost, s.topology.Shared, s.topology.RingOnly = facts[0] == 1, facts[1] == 1, s.meeting.Settings.RingOnly
	s.Runner.SetTopology(s.topology)
	to, from = s.topology.Peers()
	return len(to) == 1 || s.connect(to[1:], from[1:], false) && s.agree(nil)
}

func truth(fact bool) byte {
	if fact {
		return 1
	}
	return 0
}

// agree leaves true only the facts that hold on all ranks. Like any call, it returns once all have made it.
func (s *setUp) agree(facts []byte) bool {
	s.Runner.SetTimeout(max(time.Until(s.deadline), 0) + 2*setUpGrace)
	var plan call.Plan
	arguments := call.Arguments{Kind: call.Allreduce, Op: reduce.Min, DType: reduce.Bool, In: facts, Out: facts}
	_ = plan.Make(&arguments, 0, s.Rank, s.World) // these arguments are valid
	state := execute.Paused
	for state == execute.Paused {
		state = s.Runner.Run(&plan)
	}
	return state == execute.Completed
}

func (s *setUp) report(fault *rendezvous.Fault) {
	turn, _ := s.watch.Unfinished()
	s.watch.Post(wire.Notice{Cause: wire.Rendezvous, Culprit: fault.Peer, Turn: turn, Text: fault.Text})
}

// connect makes data links, and the control connections if asked, all at once.
func (s *setUp) connect(to, from []int, control bool) bool {
	// A dialer knows more of why a connection failed than its acceptor does, so it gives up first.
	dialing, stopDialing := context.WithDeadline(context.Background(), s.deadline)
	defer stopDialing()
	awaiting, stopAwaiting := context.WithDeadline(context.Background(), s.deadline.Add(setUpGrace))
	defer stopAwaiting()

	var tasks sync.WaitGroup
	for _, peer := range to {
		tasks.Go(func() { s.Links.Out[peer] = s.establish(dialing, s.meeting.Dial, peer, wire.Data).Link })
	}
	for _, peer := range from {
		tasks.Go(func() { s.Links.In[peer] = s.establish(awaiting, s.meeting.Await, peer, wire.Data).Link })
	}
	if control {
		tasks.Go(func() { s.establish(dialing, s.meeting.Dial, to[0], wire.Control) })
		tasks.Go(func() { s.establish(awaiting, s.meeting.Await, from[0], wire.Control) })
	}
	done := make(chan struct{})
	go func() { tasks.Wait(); close(done) }()

	var giveUp <-chan time.Time
	for {
		notice, failed := s.watch.Pending()
		if failed && giveUp == nil {
			// Control connections that are still forming would carry the notice further. Ctrl-C cannot wait long.
			giveUp = time.After(setUpGrace)
			if notice.Cause == wire.Aborted {
				giveUp = time.After(setUpGrace / 10)
			}
		}
		select {
		case <-s.alarm:
		case <-giveUp:
			stopDialing()
			stopAwaiting()
		case <-done:
			_, failed = s.watch.Pending()
			return !failed
		}
	}
}

type connector func(context.Context, int, wire.Purpose) (rendezvous.Connection, error)

func (s *setUp) establish(ctx context.Context, connect connector, peer int, purpose wire.Purpose) rendezvous.Connection {
	defer s.watch.RecoverPanic()
	connection, err := connect(ctx, peer, purpose)
	if err == nil && purpose == wire.Control {
		err = s.watch.Attach(peer, connection.Control, connection.Heartbeat)
	}
	if _, failed := s.watch.Pending(); err != nil && !failed {
		fault, ok := errors.AsType[*rendezvous.Fault](err)
		if !ok {
			fault = &rendezvous.Fault{Peer: s.topology.Rank, Text: fmt.Sprint(err)}
		}
		if world, rank := s.topology.World, s.topology.Rank; ctx.Err() != nil && (peer+1)%world != rank && (rank+1)%world != peer {
			fault.Text += `; if only neighbours can reach each other, pass algorithm="ring"`
		}
		s.report(fault)
	}
	return connection
}
