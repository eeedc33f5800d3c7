package mailbox

import (
	"bytes"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/driver"
	"silvic-net/engine/internal/execute"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/history"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// replay is a link whose peer sends the given bytes, a few at a time.
type replay struct {
	link.Link
	data []byte
}

func (r *replay) Move(head, body []byte) (int, error) {
	if len(r.data) == 0 {
		return 0, io.EOF
	}
	n := copy(head, r.data[:min(len(r.data), 29)])
	n += copy(body, r.data[n:min(len(r.data), 29)])
	r.data = r.data[n:]
	return n, nil
}

func (*replay) Remote() *link.Remote { return nil }

func frameOf(head wire.Call, payload string) []byte {
	var header wire.Header
	header.SetCall(&head)
	header.SetLength(len(payload))
	return append(header[:], payload...)
}

// firstMessage reads a stream as the protocol's page describes it, and returns the first message of tag 7, or as much of
// it as has come.
func firstMessage(stream []byte) (message []byte) {
	for id := uint64(0); len(stream) >= wire.HeaderSize; {
		header := wire.Header(stream)
		head, payload := header.Call(), stream[wire.HeaderSize:]
		payload = payload[:min(header.Length(), uint64(len(payload)))]
		switch stream = stream[wire.HeaderSize+len(payload):]; {
		case id == 0 && head.Root == 7 && head.Kind == 0x80:
			return payload
		case id == 0 && head.Root == 7 && head.Kind == 0x81:
			id = head.Number
		case id != 0 && head.Number == id && head.Kind == 0x83:
			message = append(message, payload...)
		}
	}
	return message
}

// FuzzMessageFrames feeds a stream to a rank that awaits 5 bytes of tag 7, and has offered a message of its own.
func FuzzMessageFrames(f *testing.F) {
	offer := frameOf(wire.Call{Kind: offerFrame, Number: 1, Root: 7, Count: 5}, "")
	f.Add(slices.Concat(frameOf(wire.Call{Kind: wholeFrame, Root: 8, Count: 2}, "no"), frameOf(wire.Call{Kind: wholeFrame, Root: 7, Count: 5}, "hello")))
	f.Add(slices.Concat(offer, frameOf(wire.Call{Kind: pieceFrame, Number: 1}, "hel"), frameOf(wire.Call{Kind: pieceFrame, Number: 1}, "lo")))
	f.Add(slices.Concat(offer, frameOf(wire.Call{Kind: pieceFrame, Number: 1}, "too long")))
	f.Add(slices.Concat(frameOf(wire.Call{Kind: acceptFrame, Number: 1}, ""), frameOf(wire.Call{Kind: creditFrame, Number: 1 << 40}, "")))
	large := make([]byte, maxWhole+1)
	f.Fuzz(func(t *testing.T, stream []byte) {
		w := watch.New(watch.Config{Roster: make(watch.Roster, 2), Heartbeat: time.Minute, Log: slog.Default(), Alarm: func(wire.Notice) {}})
		d, err := driver.New(network.Kernel{})
		require.NoError(t, err)
		execute.NewQueue(d.Collectives, new(execute.Runner))
		b := New(d.Messages, 0, 2, nil)
		d.End, b.Config = func(*driver.Lane) error { return io.EOF }, Config{Watch: w, History: new(history.Log)}
		defer func() { _ = d.Stop() }()
		p := b.peer(1)
		p.in = &replay{data: stream}
		p.out, _ = link.NewLoop()
		got, received := make([]byte, 5), false
		require.NoError(t, b.Submit(1, &Message{Peer: 1, Data: large}, nil, func(int, error) {}))
		require.NoError(t, b.Submit(2, nil, &Message{Peer: 1, Tag: 7, Data: got}, func(_ int, err error) { received = err == nil }))
		for b.pass() {
		}
		if fault, failed := w.Pending(); failed {
			require.NotContains(t, failure.Roster(nil).Sentence(fault.Facts...), "internal error")
		}
		held := 0
		for a := p.unmatched.Front(); a != nil; a = a.Next() {
			held += len(a.Value.(*arrival).data)
		}
		require.LessOrEqual(t, held, 2*FullCredit)
		require.True(t, !received || bytes.HasPrefix(firstMessage(stream), got))
	})
}
