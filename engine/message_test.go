package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

// numbered is message i of a stream. Its length is often near a limit of the protocol, and half of them can be packed.
func numbered(from, to, tag, i int) []int64 {
	random := rand.New(rand.NewPCG(uint64(from<<20|to<<10|tag), uint64(i)))
	data := make([]int64, []int{0, 1, 1, 100, 3000, 8192, 8193, 140_000}[random.IntN(8)])
	for j := range data {
		data[j] = random.Int64() >> (i % 2 * 55)
	}
	return data
}

// chatter has a goroutine for each end of each stream between neighbours, and one that makes collectives.
func chatter(t *testing.T, group []*TCPCollective) {
	const messages = 10
	var tasks sync.WaitGroup
	for r, c := range group {
		for tag, distance := range []int{1, 1, len(group) - 1, 0} {
			to := (r + distance) % len(group)
			tasks.Go(func() {
				for i := range messages {
					if err := Send(c, numbered(r, to, tag, i), to, tag); err != nil {
						t.Error(err)
					}
				}
			})
			tasks.Go(func() {
				for i := range messages {
					want := numbered(r, to, tag, i)
					got := make([]int64, len(want))
					if err := Recv(group[to], got, r, tag); err != nil || !slices.Equal(got, want) {
						t.Errorf("message %d of tag %d from %d to %d is wrong: %v", i, tag, r, to, err)
					}
				}
			})
		}
	}
	for range 5 {
		requireWorking(t, group)
	}
	tasks.Wait()
}

func TestMessagesOfManyGoroutinesArriveInOrderBesideCollectives(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		for _, world := range []int{1, 2, 3} {
			chatter(t, newGroup(t, world, options))
		}
	})
	listeners, addresses := bindBehindForwarders(t, 3, nil)
	group := joinAll(t, listeners, addresses, Options{TCPOnly: true})
	chatter(t, group)
	require.Less(t, group[0].Stats().WireBytesSent, group[0].Stats().BytesSent)
}

func TestAGroupThatSendsNoMessagesOpensNoLinksForThem(t *testing.T) {
	group := newGroup(t, 3, Options{})
	requireWorking(t, group)
	before := len(group[0].member.Descriptors())
	for range group[0].member.Mailbox.Links.All {
		t.Fatal("there is a link")
	}
	require.NoError(t, Send(group[0], []bool{true}, 1, 0))
	require.Len(t, group[0].member.Descriptors(), before+1)
}

func TestMoreAsyncSendsThanMayBeOfferedWaitTheirTurn(t *testing.T) {
	const count = 8000
	group := newGroup(t, 2, Options{})
	var sent sync.WaitGroup
	for i := range int32(count) {
		sent.Add(1)
		require.NoError(t, group[0].member.Mailbox.Submit(int64(i)+1, new(messageOf([]int32{i}, 1, 0)), nil, func(int, error) { sent.Done() }))
	}
	for i := range int32(count) {
		got := []int32{-1}
		require.NoError(t, Recv(group[1], got, 0, 0))
		require.Equal(t, i, got[0])
	}
	sent.Wait()
}

func TestALoopOfSmallMessagesAllocatesNothing(t *testing.T) {
	group, data, out := newGroup(t, 1, Options{}), []float64{1}, []float64{0}
	require.Zero(t, testing.AllocsPerRun(1000, func() { _ = SendRecv(group[0], data, 0, out, 0, 0) }))
	require.Equal(t, data, out)
}

func TestDamageToAMessageIsNeverReturned(t *testing.T) {
	var armed atomic.Bool
	listeners, addresses := bindBehindForwarders(t, 2, func(hello wire.Hello, data []byte) []byte {
		if hello.Purpose == wire.Messages && len(data) > wire.HeaderSize && armed.Load() {
			data[len(data)-1] ^= 1
		}
		return data
	})
	group := joinAll(t, listeners, addresses, Options{TCPOnly: true})
	require.NoError(t, errors.Join(Send(group[0], []int8{1}, 1, 0), Recv(group[1], []int8{0}, 0, 0)))
	armed.Store(true)
	require.NoError(t, Send(group[0], []int8{1}, 1, 0))
	requireError(t, Recv(group[1], []int8{0}, 0, 0), Failure, -1, "a message failed", "damaged on the link from rank 0")
}

func TestTheTypedFunctionsMoveWhatTheySay(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		group, results := newGroup(t, 3, options), make([]string, 3)
		allSucceed(t, together(3, func(r int) error {
			c, own := group[r], uint16(r)
			data, bits, sum, copied := []uint16{own, own + 10, own + 20}, []int8{1 << r}, []complex64{complex(float32(r), 1)}, []uint16{own}
			swapped, gathered, all, dealt, block := make([]uint16, 3), make([]uint16, 3), make([]uint16, 3), []uint16{0}, []uint16{0}
			var uneven [][]uint16
			err := errors.Join(
				Alltoall(c, data, swapped), Gather(c, data[:1], gathered, 1), Allgather(c, data[1:2], all), Scatter(c, data, dealt, 2),
				ReduceScatter(c, data, block, Sum), Reduce(c, bits, BitOr, 0), Allreduce(c, sum, Mean), Broadcast(c, copied, 2), c.Barrier(),
				Alltoallv(c, [][]uint16{nil, data[:1], data[:r]}, func(_ int, b []uint16) { uneven = append(uneven, slices.Clone(b)) }),
			)
			results[r] = fmt.Sprint(swapped, gathered, all, dealt, block, bits, sum, copied, uneven)
			return err
		}))
		require.Equal(t, []string{
			"[0 1 2] [0 0 0] [10 11 12] [2] [3] [7] [(1+1i)] [2] [[] [] []]",
			"[10 11 12] [0 1 2] [10 11 12] [12] [33] [2] [(1+1i)] [2] [[0] [1] [2]]",
			"[20 21 22] [0 0 0] [10 11 12] [22] [63] [4] [(1+1i)] [2] [[] [1] [2 12]]",
		}, results)
	})
}

func TestSplitGroupsWorkAndOutliveTheirParent(t *testing.T) {
	group, halves := newGroup(t, 5, Options{Timeout: time.Minute}), make([]*TCPCollective, 5)
	allSucceed(t, together(5, func(r int) (err error) {
		halves[r], err = group[r].Split(t.Context(), []int{7, 8, 7, NoColor, 7}[r], -r)
		return err
	}))
	for _, c := range group {
		c.Abort("no longer needed")
	}
	require.Nil(t, halves[3])
	for _, half := range [][]*TCPCollective{{halves[4], halves[2], halves[0]}, {halves[1]}} {
		requireWorking(t, half)
		for r, c := range half {
			require.Equal(t, []any{r, time.Minute}, []any{c.Rank(), c.Timeout()})
			require.NoError(t, c.Close())
		}
	}
}
