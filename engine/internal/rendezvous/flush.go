package rendezvous

import (
	"context"
	"net"
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// Flush returns once a peer has all that a link has been given so far, or is gone, or ctx has ended. It calls onProgress
// whenever more has arrived.
//
// On a direct route it is enough that the peer's kernel has acknowledged the bytes. Any other host that does may yet lose
// them, so there the peer itself is asked.
func (e *Endpoint) Flush(ctx context.Context, peer int, purpose wire.Purpose, sender *link.Sender, onProgress func()) {
	const firstLook, lastLook = 200 * time.Microsecond, 20 * time.Millisecond
	before, arrived := 0, uint64(0)
	for pause := firstLook; !e.Gone(peer) && e.life.Err() == nil; pause = min(2*pause, lastLook) {
		records, bytes := sender.Outstanding()
		if bytes == 0 && (records == 0 || e.RouteTo(peer) == Direct) {
			return
		}
		if bytes == 0 {
			awaited, err := e.askAwaited(ctx, peer, purpose)
			if awaited >= records || e.provesGone(peer, err) {
				return
			}
			if awaited > arrived {
				arrived = awaited
				onProgress()
			}
		} else if bytes < before {
			onProgress()
		}
		before = bytes
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// askAwaited returns the number of the record that a peer awaits next on a link.
func (e *Endpoint) askAwaited(ctx context.Context, peer int, purpose wire.Purpose) (awaited uint64, err error) {
	_, err = converse(ctx, e.dialer(peer), func(conn net.Conn) error {
		g, err := e.introduce(conn, peer, purpose, wire.Stream{Role: wire.Asks})
		if err != nil {
			return err
		}
		awaited = g.Stream.Record
		return withdraw(conn)
	})
	return awaited, err
}
