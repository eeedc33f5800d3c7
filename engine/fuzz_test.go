package engine

import (
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// replay is a link that swallows what is sent, and whose peer sends the given bytes, a few at a time.
type replay struct {
	link.Link
	data []byte
}

func (r *replay) Move(head, body []byte) (int, error) {
	if r == nil {
		return len(head) + len(body), nil
	}
	if len(r.data) == 0 {
		return 0, io.EOF
	}
	piece := r.data[:min(len(r.data), 29)]
	n := copy(head, piece)
	n += copy(body, piece[n:])
	r.data = r.data[n:]
	return n, nil
}

func (r *replay) Close() {}

// FuzzIncomingFrames feeds the executor a gather's frames, the only ones whose lengths a peer chooses.
func FuzzIncomingFrames(f *testing.F) {
	const limit = 1000
	description := wire.Call{Number: 1, Kind: wire.AllgatherBytes}
	var header wire.Header
	header.SetCall(&description)
	header.SetLength(10)
	frame := slices.Concat(header[:], []byte{2, 0, 0, 0, 0, 0, 0, 0, 'h', 'i'})
	f.Add(append(frame, frame...))
	f.Fuzz(func(t *testing.T, data []byte) {
		options, _ := Options{MaxGatherBytes: limit}.complete()
		x, err := newExecutor(0, make(watch.Roster, 3), options, nil)
		require.NoError(t, err)
		defer x.release()
		incoming := &replay{data: data}
		x.out[1], x.out[2], x.in[1], x.in[2] = (*replay)(nil), (*replay)(nil), incoming, incoming
		x.begin(&Call{In: []byte("own")}, &description)
		for x.advance() || x.need > 0 && !x.halted {
			require.Less(t, x.need, 4*limit)
			x.grow(make([]byte, x.need))
		}
		require.True(t, x.halted || len(x.blockEnds) == 4)
	})
}
