package frame

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wire"
)

// pipe is either end of a link between hosts, which moves a few bytes at a time.
type pipe struct {
	link.Link
	remote  link.Remote
	writing bool
	data    []byte
}

func (p *pipe) Remote() *link.Remote { return &p.remote }

func (p *pipe) Move(head, body []byte) (int, error) {
	const most = 97
	if p.writing {
		piece := slices.Concat(head, body[:min(len(body), most)])
		piece = piece[:min(len(piece), most)]
		p.data = append(p.data, piece...)
		return len(piece), nil
	}
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	piece := p.data[:min(len(p.data), most)]
	n := copy(head, piece)
	n += copy(body, piece[n:])
	p.data = p.data[n:]
	return n, nil
}

var writeBuffer, readBuffer = make([]byte, MaxPacked), make([]byte, MaxPacked)

// FuzzSealedFrames sends payloads, and then cuts, repeats or changes the stream. All that is received must be right.
func FuzzSealedFrames(f *testing.F) {
	f.Add(make([]byte, 1000), []byte("dense"), uint16(0), uint8(0), int8(0))
	f.Add(bytes.Repeat([]byte{1, 0, 0, 0}, 200), []byte{}, uint16(70), uint8(1), int8(0))
	f.Add([]byte{}, []byte{}, uint16(0), uint8(0), int8(64))
	f.Add([]byte{}, []byte{}, uint16(64), uint8(0), int8(-64))
	f.Fuzz(func(t *testing.T, first, second []byte, place uint16, flip uint8, skip int8) {
		payloads, call := [][]byte{first, second, first}, &wire.Call{Number: 7}
		out, writer := &pipe{remote: link.Remote{Packs: true}, writing: true}, Writer{Buffer: writeBuffer}
		writer.Begin(call)
		for _, payload := range payloads {
			for done := false; !done; {
				_, done, _ = writer.Write(out, payload)
			}
		}
		at := int(place) % len(out.data)
		stream := slices.Concat(out.data[:at], out.data[min(max(at+int(skip), 0), len(out.data)):])
		if at < len(stream) {
			stream[at] ^= flip
		}

		in, reader := &pipe{remote: link.Remote{Packs: true}, data: stream}, Reader{Buffer: readBuffer}
		reader.Begin(call)
		var err error
		for _, payload := range payloads {
			got := make([]byte, len(payload))
			for err == nil && !reader.Done() {
				_, err = reader.Read(in, got)
			}
			require.True(t, err != nil || bytes.Equal(payload, got))
			reader.Next()
		}
		require.Equal(t, bytes.HasPrefix(stream, out.data), err == nil, err)
		if _, damaged := err.(DamagedError); err != nil && !damaged {
			require.ErrorIs(t, err, io.EOF)
		}
	})
}
