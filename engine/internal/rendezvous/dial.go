package rendezvous

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

const (
	firstRetry = 2 * time.Millisecond
	lastRetry  = 200 * time.Millisecond
)

// Dial makes a link or a control connection to a peer, retrying until ctx ends. Its error is a *Fault. The cause of a
// deadline on ctx names the limit.
func (e *Endpoint) Dial(ctx context.Context, peer int, purpose wire.Purpose) error {
	reason, wasRefused := "it did not answer", false
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		err := e.attempt(ctx, peer, purpose)
		if _, fatal := errors.AsType[*Fault](err); err == nil || fatal {
			return err
		}
		if exhausted(err) && !e.reservation.listener.displace(1) {
			return e.ownFault(err)
		}
		// A refusal says more than the failures that follow it, once the peer has given up and stopped listening.
		if errors.Is(err, errWrongToken) || errors.Is(err, wire.ErrIncompatible) {
			reason, wasRefused = describe(err), true
		} else if ctx.Err() == nil && !wasRefused {
			reason = describe(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return e.withLoopbackHint(peer, newFault(peer, failure.CannotDial.With(e.Rank, peer, context.Cause(ctx), reason, e.Rank)))
		}
	}
}

// Reach makes a control connection to a rank of a group that has formed, or says why not. That rank listens until it
// leaves, so a few refusals are enough.
func (e *Endpoint) Reach(life context.Context, peer int) (reason string, ok bool) {
	ctx, cancel := context.WithTimeout(life, e.Heartbeat)
	defer cancel()
	for refusals := 0; refusals < 3 && ctx.Err() == nil; {
		err := e.attempt(ctx, peer, wire.Control)
		if err == nil {
			return "", true
		}
		if reason = "it did not answer"; !os.IsTimeout(err) && ctx.Err() == nil {
			reason, refusals = describe(err), refusals+1
			time.Sleep(5 * firstRetry)
		}
	}
	return reason, false
}

func (e *Endpoint) attempt(ctx context.Context, peer int, purpose wire.Purpose) error {
	var theirs wire.Hello
	var l link.Link
	conn, err := converse(ctx, "tcp", e.Addresses[peer], func(conn net.Conn) (err error) {
		if theirs, err = e.introduce(conn, peer, purpose); err != nil {
			return err
		}
		if purpose == wire.Control {
			return commit(conn)
		}
		if theirs.Local != [16]byte{} {
			if l, err = e.offerMemory(ctx, theirs); err != nil {
				return err
			}
		}
		if l != nil {
			_, _ = conn.Write([]byte{declined})
			return errWithdrawn
		}
		if err = conclude(conn); err == errWithdrawn { // no acceptor says that, and it may have kept the link
			return e.linkFault(peer)
		}
		return err
	})
	if l == nil {
		if err != nil {
			return err
		}
		tcp := conn.(*net.TCPConn)
		if e.keepAlive(tcp); purpose == wire.Control {
			return e.OnControl(peer, judge.Next, tcp, theirs.Heartbeat)
		}
		defer func() { _ = conn.Close() }()
		if l, err = link.NewTCP(tcp, directionOf(purpose), e.remote(tcp, theirs, link.Outgoing)); err != nil {
			return e.ownFault(err)
		}
	}
	e.Links[purpose].Add(peer, directionOf(purpose), l)
	return nil
}

// converse dials, and runs a handshake that ends when ctx does. It closes the connection if that fails.
func converse(ctx context.Context, network, address string, handshake func(net.Conn) error) (net.Conn, error) {
	dialer := net.Dialer{Timeout: handshakeWithin}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeWithin))
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err = handshake(conn); !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
