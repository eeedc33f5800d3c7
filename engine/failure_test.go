package engine

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

func sumOf(c *TCPCollective, n int) error { return c.AllreduceSumF64(make([]float64, n)) }

// cut ends a rank's link to a peer, as the rank's death would.
func cut(t *testing.T, c *TCPCollective, peer int) {
	require.NoError(t, unix.Shutdown(c.member.Links.To(peer).Descriptors()[0], unix.SHUT_RDWR))
}

func TestCallsThatOpenWithFramesOfOneLengthStillMismatch(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		group := newGroup(t, 2, options)
		for _, err := range together(2, func(r int) error { return sumOf(group[r], 500*(r+1)) }) {
			requireError(t, err, Mismatch, -1, "allreduce(sum, float64[500])", "allreduce(sum, float64[1000])")
		}
	})
}

func TestEveryLaterCallFailsTheSameWay(t *testing.T) {
	eachMode(t, func(t *testing.T, options Options) {
		group := newGroup(t, 5, options)
		requireWorking(t, group)
		group[3].Abort("out of patience")
		for r, err := range together(5, func(r int) error { return sumOf(group[r], 1) }) {
			requireError(t, err, Aborted, 3, "out of patience")
			e := err.(*Error)
			require.Equal(t, [2]int{r, 2}, [2]int{e.Rank, int(e.Call)})
			require.Same(t, e, sumOf(group[r], 7))
			require.Empty(t, group[r].member.Descriptors())
		}
	})
}

func TestCloseReleasesACallOnAnotherGoroutine(t *testing.T) {
	group := newGroup(t, 2, Options{})
	over, err := group[0].member.Queue.Start(&call.Arguments{Kind: call.Barrier})
	require.NoError(t, err)
	go func() { _ = group[0].Close() }()
	for !over {
		over, err = group[0].member.Queue.Resume()
	}
	requireError(t, group[0].public(err), Usage, -1, "closed")
}

// heapGrowth is how many bytes the whole process allocates while f runs.
func heapGrowth(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// A peer that holds the token goes on to send nonsense. The length is one that an allocation could satisfy.
func TestAHugeLengthIsRefusedWithoutAllocating(t *testing.T) {
	const huge = 1 << 30
	prefix := make([]byte, wire.PrefixSize)
	wire.Prefix{Rank: 1, Length: huge}.Put(prefix)
	for _, c := range []struct {
		kind    wire.Kind
		length  int
		payload []byte
		cause   Cause
		peer    int
	}{
		{call.Allreduce, huge, nil, Mismatch, 1},
		{call.AllgatherBytes, huge, nil, Mismatch, 1},
		{call.AllgatherBytes, len(prefix), prefix, Failure, -1},
	} {
		eachMode(t, func(t *testing.T, options Options) {
			options.MaxGatherBytes = 1 << 20
			group, data := newGroup(t, 2, options), make([]byte, 64)
			request := call.Arguments{Kind: c.kind, Op: reduce.Sum, DType: reduce.Float64, In: data, Out: data, Allocate: func(size int) ([]byte, error) {
				t.Errorf("the engine asked for %d bytes", size)
				return nil, errors.ErrUnsupported
			}}
			var plan call.Plan
			var header wire.Header
			require.NoError(t, plan.Make(&request, 1, 1, 2))
			header.SetCall(&plan.Description)
			header.SetLength(c.length)
			_, err := group[1].member.Links.To(0).Move(header[:], c.payload)
			require.NoError(t, err)

			require.Less(t, heapGrowth(func() { err = group[0].do(&request) }), uint64(1<<20))
			requireError(t, err, c.cause, c.peer, "1073741824")
		})
	}
}

// The call must fail at once, though the bytes that are left keep the link from looking empty.
func TestAPeerThatLeavesLessThanAStrideInSharedMemoryIsLost(t *testing.T) {
	group := newGroup(t, 3, Options{RingOnly: true})
	request := call.Arguments{Kind: call.ReduceScatter, In: make([]byte, 96), Out: make([]byte, 32), Stride: 16, Fold: func(_, _ []byte) {}}
	var plan call.Plan
	var header wire.Header
	require.NoError(t, plan.Make(&request, 1, 2, 3))
	header.SetCall(&plan.Description)
	header.SetLength(32)
	_, err := group[2].member.Links.To(0).Move(header[:], make([]byte, 24))
	require.NoError(t, err)
	cut(t, group[2], 0)
	requireError(t, group[0].do(&request), PeerLost, -1, "rank 2", "broke (EOF)")
}

func TestABrokenDataLinkBetweenLiveRanksNamesItsEnds(t *testing.T) {
	group := newGroup(t, 2, Options{TCPOnly: true})
	cut(t, group[0], 1)
	requireError(t, sumOf(group[1], 1), PeerLost, -1, "the connection between rank 1 and rank 0")
}

func TestAPanicInACallFailsTheGroupAndNotTheProcess(t *testing.T) {
	group := newGroup(t, 2, Options{})
	group[0].member.Links.Out = nil
	for _, err := range together(2, func(r int) error { return sumOf(group[r], 1) }) {
		requireError(t, err, Failure, 0, "internal error on rank 0")
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/dev/fd")
	require.NoError(t, err)
	return len(entries)
}

func TestClosedFailedAndCollectedGroupsLeaveNothingBehind(t *testing.T) {
	endings := map[string]func(*TCPCollective) error{
		"closed":    (*TCPCollective).Close,
		"collected": func(*TCPCollective) error { return nil },
		"failed": func(c *TCPCollective) error {
			if sumOf(c, c.Rank()) == nil {
				return errors.New("the calls matched")
			}
			return nil
		},
	}
	eachMode(t, func(t *testing.T, options Options) {
		for name, end := range endings {
			goroutines, descriptors := runtime.NumGoroutine(), openDescriptors(t)
			listeners, addresses := bindAll(t, 4, "127.0.0.1")
			kept := make([]*TCPCollective, 4)
			allSucceed(t, together(4, func(r int) error {
				c, err := Connect(t.Context(), listeners[r], r, addresses, token, options)
				if err != nil {
					return err
				}
				if name != "collected" {
					kept[r] = c
				}
				return end(c)
			}))
			for start := time.Now(); runtime.NumGoroutine() > goroutines || openDescriptors(t) > descriptors; runtime.GC() {
				require.Less(t, time.Since(start), deadline, name)
			}
			runtime.KeepAlive(kept)
		}
	})
}
