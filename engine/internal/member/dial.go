package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/wire"
)

// errConnectTimeout is the cause of a dial's deadline, and completes "could not connect within".
var errConnectTimeout = errors.New("connect_timeout")

// dialOnDemand makes a link in the background. It gives up well before the call's timeout, which could say less.
func (m *Member) dialOnDemand(peer int, purpose wire.Purpose) {
	m.endpoint.Go(func(life context.Context) {
		within, limit := m.connectTimeout, errConnectTimeout
		if half := m.Driver.Timeout() / 2; half < within {
			within, limit = half, fmt.Errorf("%s, which is half the timeout", half.Round(time.Millisecond))
		}
		ctx, cancel := context.WithTimeoutCause(life, within, limit)
		defer cancel()
		fault, failed := errors.AsType[*rendezvous.Fault](m.endpoint.Dial(ctx, peer, purpose))
		switch {
		case !failed || life.Err() != nil:
		case m.watch.Names(peer): // whoever needs that rank learns of it from the notice
		case fault.Peer == m.Rank:
			m.reportFault(fault)
		default:
			m.watch.Report(judge.Unreachable{Waited: within, Facts: append(fault.Facts, failure.NeighboursHint.With())})
		}
	})
}

// dialForWatch makes a control connection, or a probe.
func (m *Member) dialForWatch(dial judge.Dial) {
	m.endpoint.Go(func(life context.Context) {
		ctx, cancel := context.WithTimeout(life, m.config.Heartbeat)
		defer cancel()
		purpose := wire.Control
		if dial.Probe {
			purpose = wire.Probe
		}
		if gone, err := m.endpoint.Reach(ctx, dial.Rank, purpose); life.Err() == nil {
			dialled := judge.Dialled{Dial: dial, Err: err, Gone: gone}
			if closed, ok := errors.AsType[*rendezvous.ClosedPort](err); ok {
				dialled.GoneFor = closed.For
			}
			m.watch.Report(dialled)
		}
	})
}

// checkEvery is how often the links between hosts are checked.
const checkEvery = 200 * time.Millisecond

// tick runs on the watch's timer, which wakes a few times a second in any case.
func (m *Member) tick() {
	m.Driver.Tick()
	if now := m.watch.Elapsed(); now >= m.nextCheck {
		m.nextCheck = now + checkEvery
		for _, l := range m.allLinks {
			if sender, ok := l.(*link.Sender); ok {
				sender.Check()
			}
		}
	}
}

func (m *Member) reportFault(fault *rendezvous.Fault) {
	m.watch.Report(judge.CannotConnect{Peer: fault.Peer, Facts: fault.Facts})
}
