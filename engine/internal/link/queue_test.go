package link

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// heapQueue lies on the Go heap, where the race detector can see it.
func heapQueue() (writer, reader queue) {
	words := make([]uint64, (controlSize+minQueue)/8)
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words))
	return newQueue(memory, Outgoing), newQueue(memory, Incoming)
}

func TestFramesCrossASmallQueueWholeAndNoWakeUpIsLost(t *testing.T) {
	const head = 64
	random := rand.New(rand.NewPCG(1, 2))
	frames := make([][]byte, 2000)
	for i := range frames {
		frames[i] = make([]byte, head+random.IntN(1<<random.IntN(15)))
		for j := range frames[i] {
			frames[i][j] = byte(random.Uint32())
		}
	}
	// pump moves a frame, and sleeps whenever it is blocked. A lost wake-up hangs it.
	pump := func(q *queue, frame []byte, own, other chan struct{}) {
		for at := 0; at < len(frame); {
			n, err := q.move(frame[min(at, head):head], frame[max(at, head):])
			if at += n; err != nil || at < len(frame) && at%word != 0 {
				panic("a frame was cut inside a word")
			}
			if n == 0 {
				if q.prepareSleep() {
					<-own
				}
				q.endSleep()
			} else if q.mustWake() {
				other <- struct{}{}
				runtime.Gosched()
			}
		}
	}
	writer, reader := heapQueue()
	writerBell, readerBell := make(chan struct{}, 1<<20), make(chan struct{}, 1<<20)
	go func() {
		for _, frame := range frames {
			pump(&writer, frame, writerBell, readerBell)
		}
	}()
	for i, frame := range frames {
		got := make([]byte, len(frame))
		pump(&reader, got, readerBell, writerBell)
		require.True(t, bytes.Equal(frame, got), "frame %d", i)
	}
}

func TestACorruptCounterIsAnError(t *testing.T) {
	for _, position := range []uint64{minQueue + 8, 1 << 63, 1<<64 - 2*minQueue} {
		writer, reader := heapQueue()
		writer.publish(position)
		_, err := reader.peek(8)
		require.ErrorIs(t, err, errCorrupt)

		writer, reader = heapQueue()
		reader.publish(position)
		_, err = writer.move(nil, make([]byte, 8))
		require.ErrorIs(t, err, errCorrupt)
	}
}

func TestMemoryOfAnOddSizeIsRefused(t *testing.T) {
	fd, err := createFile(controlSize + minQueue + 1)
	require.NoError(t, err)
	defer unix.Close(fd) //nolint:errcheck
	_, err = MapMemory(fd)
	require.ErrorContains(t, err, "no queue")
}

func TestBothWaysOfCopyingGiveTheSameBytes(t *testing.T) {
	memory, fd, err := CreateMemory(burst)
	require.NoError(t, err)
	defer memory.Close()
	require.NoError(t, unix.Close(fd))
	random := rand.NewChaCha8([32]byte{})
	source := make([]byte, burst+1)
	var c copier
	for range 2 * trialEvery {
		_, _ = random.Read(source)
		c.copy(memory[:burst], source[1:])
		require.True(t, bytes.Equal(source[1:], memory[:burst]))
		require.Zero(t, memory[burst])
	}
}

func TestAWriterCollectsWhatTheReaderLeftOnlyOnceItIsGivenBack(t *testing.T) {
	writer, reader := heapQueue()
	for round := range 5 { // so that a frame wraps round the end
		sent, collected := bytes.Repeat([]byte{byte(round)}, 1504), make([]byte, 1504)
		for left := sent; len(left) > 0; {
			n, err := writer.move(nil, left)
			require.NoError(t, err)
			left = left[n:]
		}
		for reader.position < writer.position {
			done, err := writer.collect(collected, writer.position)
			require.NoError(t, err)
			require.False(t, done)
			view, _ := reader.peek(1000)
			for i := range view {
				view[i] += 100
			}
			reader.publish(reader.position + uint64(len(view)))
		}
		done, err := writer.collect(collected, writer.position)
		require.NoError(t, err)
		require.True(t, done)
		require.Equal(t, bytes.Repeat([]byte{byte(round + 100)}, 1504), collected)
	}
	reader.publish(writer.position + 2*minQueue)
	_, err := writer.collect(make([]byte, 8), writer.position+8)
	require.ErrorIs(t, err, errCorrupt)
}
