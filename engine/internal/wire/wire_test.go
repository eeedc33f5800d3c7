package wire

import (
	"bytes"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/reduce"
)

var sampleCall = Call{Number: 812, Kind: 1, Op: reduce.Sum, DType: reduce.Float64, Root: 3, Count: 6, Digest: ShapeDigest([]int{2, 3})}

func TestAHeaderHasTheDocumentedLayout(t *testing.T) {
	var h Header
	h.SetCall(&sampleCall)
	h.SetLength(48)
	require.Equal(t, Header{0: 0x2C, 1: 3, 8: 1, 9: 1, 10: 2, 12: 3, 16: 6, 24: 2, 26: 0x30, 31: 0x30, 32: 48}, h)
	require.Equal(t, "[2, 3]", h.Call().Digest.Describe(6))
	for i := range h {
		other := h
		other[i]++
		require.Equal(t, i >= CallSize, h.SameCall(&other))
	}
}

func TestShapesOfOneCountHaveDifferentDigests(t *testing.T) {
	seen := map[Digest]bool{}
	for _, shape := range [][]int{
		{}, {1}, {1, 1}, {1, 1, 1}, {1, 1, 1, 1}, {1, 1, 1, 1, 1}, {0, 1}, {1, 0}, {2, 3, 4, 5}, {3, 2, 4, 5},
		{1 << 20, 1}, {1, 1 << 20},
	} {
		require.False(t, seen[ShapeDigest(shape)], shape)
		seen[ShapeDigest(shape)] = true
	}
}

func FuzzHello(f *testing.F) {
	f.Add((&Hello{Settings: Settings{World: 4}, Purpose: Data, From: 1, To: 2, Heartbeat: time.Second}).Encode())
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		hello, raw, err := ReadHello(bytes.NewReader(data))
		if err != nil {
			return
		}
		require.Equal(t, data[:HelloSize], raw)
		require.True(t, 0 <= hello.From && hello.From < hello.World && hello.World <= MaxWorld)
		again, _, err := ReadHello(bytes.NewReader(hello.Encode()))
		require.NoError(t, err)
		require.Equal(t, hello, again)
	})
}

func FuzzFrame(f *testing.F) {
	var seed Header
	seed.SetCall(&sampleCall)
	f.Add(append(seed[:], 2, 0, 0, 0, 0, 0, 0, 0, 'h', 'i'))
	f.Fuzz(func(t *testing.T, data []byte) {
		var h, again Header
		payload := data[copy(h[:], data):]
		call := h.Call()
		require.Less(t, len(call.Digest.Describe(call.Count)), 200)
		again.SetCall(&call)
		require.Equal(t, call, again.Call())
		if len(payload) >= PrefixSize {
			ReadPrefix(payload).Put(again[:])
			require.Equal(t, payload[:PrefixSize], again[:PrefixSize])
		}
	})
}

func TestAnyFlippedBitOfAControlMessageIsFoundWithoutReadingOn(t *testing.T) {
	for bit := range 8 * len(Heartbeat{}.Encode()) {
		data := Heartbeat{}.Encode()
		data[bit/8] ^= 1 << (bit % 8)
		_, err := ReadMessage(bytes.NewReader(data))
		require.ErrorIs(t, err, ErrDamaged)
	}
}

func FuzzControl(f *testing.F) {
	f.Add(Heartbeat{}.Encode())
	f.Add(Notice{Aborted, 2, 7, Died, []Fact{{1, []int64{2}, []string{Clip(strings.Repeat("é", MaxText))}}}}.Encode())
	f.Add(Goodbye{}.Encode())
	f.Add(Question{3}.Encode())
	f.Add(Answer{3, []Fact{{Texts: []string{"in step"}}}}.Encode())
	f.Add(Tally{
		TallyHead{Asker: 3, Serial: 1, Silent: Nobody, Counted: Ranks{9}}, []Party{{Turn: 9, Call: sampleCall, Inside: true}},
		[]Wait{{Rank: 3, Peer: Nobody, Tag: 7, Unmatched: NoTag}},
	}.Encode())
	f.Add([]byte{noticeType, 0xFF, 0xFF})
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) >= envelopeSize+checksumSize { // or hardly any input would get past the checksums
			data = seal(append(seal(bytes.Clone(data[:3])), data[envelopeSize:len(data)-checksumSize]...))
		}
		message, err := ReadMessage(bytes.NewReader(data))
		if err != nil {
			return
		}
		if n, ok := message.(Notice); ok {
			require.Less(t, n.Culprit, MaxWorld)
			for _, f := range n.Facts {
				require.True(t, utf8.ValidString(strings.Join(f.Texts, "")))
			}
		}
		again, err := ReadMessage(bytes.NewReader(message.Encode()))
		require.NoError(t, err)
		require.Equal(t, message, again)
	})
}
