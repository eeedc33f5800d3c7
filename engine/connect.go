package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// setUpGrace is how long a failing set-up lingers, so that the best account of the failure reaches every rank.
const setUpGrace = 200 * time.Millisecond

// Connect joins the group, and returns once the whole ring has formed. addresses holds each rank's, in rank order.
// Any non-empty token will do, if all ranks of the job share it and no others do.
//
// Connect takes over the listener, unless it refuses its arguments. ctx covers set-up only: to cancel it aborts the
// other ranks too.
func Connect(ctx context.Context, listener *Listener, rank int, addresses []string, token []byte, options Options) (*TCPCollective, error) {
	options, err := options.complete()
	if err != nil {
		return nil, err
	}
	roster, err := checkRoster(rank, addresses)
	if err != nil {
		return nil, err
	}
	if len(token) == 0 {
		return nil, usage("the token is empty")
	}
	if listener == nil {
		return nil, usage("the listener is nil")
	}
	socket := listener.socket.Swap(nil)
	if socket == nil {
		return nil, usage("the listener is closed, or an earlier connect took it over: bind a new one")
	}

	s := &setUp{deadline: time.Now().Add(options.ConnectTimeout), alarm: make(chan struct{}, 1)}
	if s.executor, err = newExecutor(rank, roster, options, s.alarm); err != nil {
		_ = socket.Close()
		return nil, noticeError(wire.Notice{Culprit: rank, Text: rendezvous.Explain(err).Error()}, rank, 0)
	}
	s.meeting = rendezvous.Open(socket, rendezvous.Config{
		Rank: rank, Roster: roster, Token: token, Heartbeat: options.HeartbeatTimeout, Log: options.Logger,
		Settings: wire.Settings{
			World: len(roster), MaxGatherBytes: options.MaxGatherBytes, TCPOnly: options.TCPOnly, RingOnly: options.RingOnly,
		},
		OnFault: s.report,
	})
	stop := context.AfterFunc(ctx, func() { s.abort(context.Cause(ctx).Error()) })
	formed := s.form()
	stop()
	s.meeting.Close()
	if !formed {
		notice, _ := s.pending()
		s.release()
		return nil, noticeError(notice, rank, 0)
	}
	s.stats = Stats{Transports: s.transports()}
	c := &TCPCollective{x: s.executor}
	c.x.timeout.Store(int64(options.Timeout))
	runtime.SetFinalizer(c, func(c *TCPCollective) { go c.Close() }) //nolint:errcheck // It is always nil.
	return c, nil
}

func checkRoster(rank int, addresses []string) (watch.Roster, error) {
	if len(addresses) == 0 || len(addresses) > wire.MaxWorld {
		return nil, usage("a group has 1 to %d ranks, but there are %d addresses", wire.MaxWorld, len(addresses))
	}
	if rank < 0 || rank >= len(addresses) {
		return nil, usage("rank %d is not between 0 and %d, for %d addresses", rank, len(addresses)-1, len(addresses))
	}
	roster := make(watch.Roster, len(addresses))
	for r, address := range addresses {
		clean, err := rendezvous.CleanAddress(address)
		if err != nil {
			return nil, usage("the address of rank %d: %v", r, err)
		}
		if twin := slices.Index(roster[:r], clean); twin >= 0 {
			return nil, usage("ranks %d and %d have the same address, %s", twin, r, clean)
		}
		roster[r] = clean
	}
	return roster, nil
}

// setUp is a group that is forming. Its failures travel as notices, like any other.
type setUp struct {
	*executor
	meeting  *rendezvous.Meeting
	deadline time.Time
	alarm    chan struct{} // holds a token once there is a new notice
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
	_, shared := s.out[to[0]].(link.Lender)
	facts := []int32{truth(rendezvous.OnHost(s.watch.Roster, s.topology.Rank) == s.topology.World), truth(shared)}
	if !s.agree(facts) {
		return false
	}
	s.topology.OneHost, s.topology.Shared, s.topology.RingOnly = facts[0] == 1, facts[1] == 1, s.meeting.Settings.RingOnly
	to, from = s.topology.Peers()
	return len(to) == 1 || s.connect(to[1:], from[1:], false) && s.agree(nil)
}

func truth(fact bool) int32 {
	if fact {
		return 1
	}
	return 0
}

// agree leaves true only the facts that hold on all ranks. Like any call, it returns once all have made it.
func (s *setUp) agree(facts []int32) bool {
	s.timeout.Store(int64(max(time.Until(s.deadline), 0) + 2*setUpGrace))
	data := asBytes(facts)
	s.begin(&Call{In: data, Out: data}, &wire.Call{Kind: wire.Allreduce, Op: reduce.Min, DType: reduce.Int32, Count: uint64(len(facts))})
	for {
		if state := s.run(); state != paused {
			return state == completed
		}
	}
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
		tasks.Go(func() { s.out[peer] = s.establish(dialing, s.meeting.Dial, peer, wire.Data).Link })
	}
	for _, peer := range from {
		tasks.Go(func() { s.in[peer] = s.establish(awaiting, s.meeting.Await, peer, wire.Data).Link })
	}
	if control {
		tasks.Go(func() { s.establish(dialing, s.meeting.Dial, to[0], wire.Control) })
		tasks.Go(func() { s.establish(awaiting, s.meeting.Await, from[0], wire.Control) })
	}
	done := make(chan struct{})
	go func() { tasks.Wait(); close(done) }()

	var giveUp <-chan time.Time
	for {
		notice, failed := s.pending()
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
			_, failed = s.pending()
			return !failed
		}
	}
}

type connector func(context.Context, int, wire.Purpose) (rendezvous.Connection, error)

func (s *setUp) establish(ctx context.Context, connect connector, peer int, purpose wire.Purpose) rendezvous.Connection {
	defer s.survive()
	connection, err := connect(ctx, peer, purpose)
	if err == nil && purpose == wire.Control {
		err = s.watch.Attach(peer, connection.Control, connection.Heartbeat)
	}
	if _, failed := s.pending(); err != nil && !failed {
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
