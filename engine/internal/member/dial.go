package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	"silvic-net/engine/internal/failure"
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
			m.watch.Unreachable(within, append(fault.Facts, failure.NeighboursHint.With()))
		}
	})
}

// closeGap makes a control connection to a rank whose neighbour has left.
func (m *Member) closeGap(peer int) {
	m.endpoint.Go(func(life context.Context) {
		if reason, ok := m.endpoint.Reach(life, peer); !ok && life.Err() == nil {
			m.watch.Unanswered(peer, reason)
		}
	})
}

func (m *Member) reportFault(fault *rendezvous.Fault) {
	m.post(failure.New(wire.Rendezvous, fault.Peer, fault.Facts...))
}
