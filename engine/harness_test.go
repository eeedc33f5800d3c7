package engine

import (
	"context"
	"flag"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const deadline = 30 * time.Second

var token = []byte("the job's token")

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	os.Exit(m.Run())
}

// together runs one function a rank, side by side, and returns their errors.
func together(world int, rank func(rank int) error) []error {
	errs := make([]error, world)
	var ranks sync.WaitGroup
	for r := range world {
		ranks.Go(func() { errs[r] = rank(r) })
	}
	ranks.Wait()
	return errs
}

func allSucceed(t require.TestingT, errs []error) {
	for _, err := range errs {
		require.NoError(t, err)
	}
}

func requireError(t *testing.T, err error, cause Cause, peer int, texts ...string) {
	t.Helper()
	var e *Error
	require.ErrorAs(t, err, &e)
	require.Equal(t, cause, e.Cause, e.Error())
	require.Equal(t, peer, e.Peer, e.Error())
	for _, text := range texts {
		require.ErrorContains(t, err, text)
	}
}

func bindAll(t testing.TB, world int, host string) (listeners []*Listener, addresses []string) {
	for range world {
		l, err := Bind(host)
		require.NoError(t, err)
		t.Cleanup(func() { _ = l.Close() })
		listeners, addresses = append(listeners, l), append(addresses, l.Address())
	}
	return listeners, addresses
}

func join(t testing.TB, l *Listener, rank int, addresses []string, options Options) (*TCPCollective, error) {
	if options.Timeout == 0 {
		options.Timeout = deadline
	}
	if options.ConnectTimeout == 0 {
		options.ConnectTimeout = deadline
	}
	c, err := Connect(context.Background(), l, rank, addresses, token, options)
	if err == nil {
		t.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

func joinAll(t testing.TB, listeners []*Listener, addresses []string, options Options) []*TCPCollective {
	group := make([]*TCPCollective, len(listeners))
	allSucceed(t, together(len(group), func(r int) (err error) {
		group[r], err = join(t, listeners[r], r, addresses, options)
		return err
	}))
	return group
}

func newGroup(t testing.TB, world int, options Options) []*TCPCollective {
	listeners, addresses := bindAll(t, world, "127.0.0.1")
	return joinAll(t, listeners, addresses, options)
}

// requireWorking checks that the ranks can add up their numbers.
func requireWorking(t *testing.T, group []*TCPCollective) {
	sums := make([]int64, len(group))
	allSucceed(t, together(len(group), func(r int) error {
		sums[r] = int64(r + 1)
		return group[r].AllreduceSumI64(sums[r : r+1])
	}))
	for _, sum := range sums {
		require.EqualValues(t, len(group)*(len(group)+1)/2, sum)
	}
}

// modes are the ways in which a group can be wired. All must give the same bits, and fail alike.
var modes = map[string]Options{
	"shm": {}, "shm ring": {RingOnly: true}, "tcp": {TCPOnly: true}, "tcp ring": {TCPOnly: true, RingOnly: true},
}

func eachMode(t *testing.T, test func(t *testing.T, options Options)) {
	for name, options := range modes {
		t.Run(name, func(t *testing.T) { test(t, options) })
	}
}
