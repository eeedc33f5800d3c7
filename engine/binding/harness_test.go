package binding

import (
	"errors"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"silvic-net/engine"
)

const deadline = 30 * time.Second

// together runs one function a rank, side by side, and returns their errors.
func together(world int, rank func(rank int) error) error {
	errs := make([]error, world)
	var ranks sync.WaitGroup
	for r := range world {
		ranks.Go(func() { errs[r] = rank(r) })
	}
	ranks.Wait()
	return errors.Join(errs...)
}

func newGroup(t *testing.T, world int, options engine.Options) []*Group {
	listeners, addresses, group := make([]*engine.Listener, world), make([]string, world), make([]*Group, world)
	for r := range world {
		l, err := engine.Bind("127.0.0.1")
		require.NoError(t, err)
		listeners[r], addresses[r] = l, l.Address()
	}
	if options.ConnectTimeout = deadline; options.Timeout == 0 {
		options.Timeout = deadline
	}
	require.NoError(t, together(world, func(r int) error {
		c, err := engine.Connect(t.Context(), listeners[r], r, addresses, []byte("token"), options)
		if err == nil {
			group[r] = new(Of(c))
			t.Cleanup(func() { _ = c.Close() })
		}
		return err
	}))
	return group
}

func eachMode(t *testing.T, test func(t *testing.T, options engine.Options)) {
	for name, options := range map[string]engine.Options{
		"shm": {}, "shm ring": {RingOnly: true}, "tcp": {TCPOnly: true}, "tcp ring": {TCPOnly: true, RingOnly: true},
	} {
		t.Run(name, func(t *testing.T) { test(t, options) })
	}
}

func causeOf(t *testing.T, err error) engine.Cause {
	t.Helper()
	var e *engine.Error
	require.ErrorAs(t, err, &e)
	return e.Cause
}

func asBytes(data []int64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), 8*len(data))
}
