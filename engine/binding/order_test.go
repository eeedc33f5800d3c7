package binding

import (
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine"
	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
)

// orderedCall is a call on a rank's one number. Sums and products do not commute, so any other order shows.
type orderedCall struct {
	op      Op // or 0, for a call that is refused
	skipped bool
}

// make submits the call in one of three ways, and returns once it has its place in the queue.
func (o orderedCall) make(c *Group, value []int64, way int, blocking *sync.Mutex, done func(error)) {
	request := Call{Kind: call.Allreduce, Op: o.op, DType: reduce.Int64, In: asBytes(value), Out: asBytes(value)}
	finish := func(err error) {
		if e, ok := errors.AsType[*engine.Error](err); ok && e.Cause == engine.Usage && o.op == 0 {
			err = nil
		}
		done(err)
	}
	switch {
	case o.skipped:
		finish(c.Skip())
	case way == 0:
		if err := c.Submit(&request, finish); err != nil {
			finish(err)
		}
	default:
		blocking.Lock()
		over, err := c.Start(&request)
		resume := func() {
			defer blocking.Unlock()
			for !over {
				over, err = c.Resume()
			}
			finish(err)
		}
		if way == 1 {
			resume()
		} else {
			go resume()
		}
	}
}

func TestBlockingAsyncAndRefusedCallsRunInTheOrderMade(t *testing.T) {
	eachMode(t, func(t *testing.T, options engine.Options) {
		const world = 3
		random := rand.New(rand.NewPCG(9, 0))
		program, want := make([]orderedCall, 300), int64(5)
		for i := range program {
			switch program[i].op = []Op{reduce.Sum, reduce.Sum, reduce.Prod, 0}[random.IntN(4)]; program[i].op {
			case reduce.Sum:
				want *= world
			case reduce.Prod:
				want *= want * want
			default:
				program[i].skipped = random.IntN(2) == 0
			}
		}
		group := newGroup(t, world, options)
		values := [world][]int64{{5}, {5}, {5}}
		require.NoError(t, together(world, func(r int) (err error) {
			var blocking sync.Mutex
			ways, outcomes := rand.New(rand.NewPCG(uint64(r), 1)), make(chan error, len(program))
			for _, next := range program {
				next.make(group[r], values[r], ways.IntN(3), &blocking, func(err error) { outcomes <- err })
			}
			for range program {
				err = errors.Join(err, <-outcomes)
			}
			return err
		}))
		require.Equal(t, [world][]int64{{want}, {want}, {want}}, values)
	})
}

func sumCall(value []int64) *Call {
	return &Call{Kind: call.Allreduce, Op: reduce.Sum, DType: reduce.Int64, In: asBytes(value), Out: asBytes(value)}
}

func TestABlockingCallKeepsItsPlaceBetweenAsyncOnesWhileThePeerIsLate(t *testing.T) {
	group, values, outcomes := newGroup(t, 2, engine.Options{}), []int64{1, 10, 100}, make(chan error, 2)
	require.NoError(t, group[0].Submit(sumCall(values[0:1]), func(err error) { outcomes <- err }))
	over, err := group[0].Start(sumCall(values[1:2]))
	require.False(t, over)
	require.NoError(t, group[0].Submit(sumCall(values[2:3]), func(err error) { outcomes <- err }))
	for _, value := range []int64{1, 10, 100} {
		require.NoError(t, group[1].AllreduceSumI64([]int64{value}))
	}
	for !over {
		over, err = group[0].Resume()
	}
	require.NoError(t, errors.Join(err, <-outcomes, <-outcomes))
	require.Equal(t, []int64{2, 20, 200}, values)
}

func TestAnAbortFailsEveryQueuedCallBeforeItReturns(t *testing.T) {
	for _, blockingFirst := range []bool{true, false} {
		c, outcomes := newGroup(t, 2, engine.Options{})[0], make(chan error, 3)
		for i := range 4 {
			if i == 0 && blockingFirst || i == 2 && !blockingFirst {
				_, err := c.Start(sumCall([]int64{1}))
				require.NoError(t, err)
			} else {
				require.NoError(t, c.Submit(sumCall([]int64{1}), func(err error) { outcomes <- err }))
			}
		}
		c.Abort("enough")
		require.Len(t, outcomes, 3)
		_, err := c.Resume()
		require.Equal(t, engine.Aborted, causeOf(t, err))
		require.Regexp(t, "call 1 failed: rank 0 .*enough", err)
		for range 3 {
			require.Same(t, err, <-outcomes)
		}
	}
}
