package binding

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine"
	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
)

func message(data []int64, peer, tag int) *Message {
	return &Message{Peer: peer, Tag: tag, DType: reduce.Int64, Data: asBytes(data)}
}

// outcome is how messages ended, once wait has returned.
type outcome struct {
	source int
	err    error
	over   chan struct{}
	await  func(waiting bool)
}

func (o *outcome) wait() error {
	if o.over != nil {
		o.await(true)
		<-o.over
		o.await(false)
	}
	return o.err
}

func submitMessages(g *Group, id int64, send, receive *Message) *outcome {
	o := &outcome{over: make(chan struct{}), await: func(waiting bool) { g.Await(id, waiting) }}
	done := func(source int, err error) {
		o.source, o.err = source, err
		close(o.over)
	}
	if err := g.SubmitMessages(id, send, receive, done); err != nil {
		done(0, err)
	}
	return o
}

func exchange(g *Group, send, receive *Message) *outcome {
	source, paused, err := g.StartMessages(send, receive)
	for paused != nil {
		source, paused, err = g.ResumeMessages(paused)
	}
	return &outcome{source: source, err: err}
}

func TestSendRecvWithoutCreditTakesTheOlderMessage(t *testing.T) {
	eachMode(t, func(t *testing.T, options engine.Options) {
		group, block, got := newGroup(t, 2, options), make([]int64, 8192), []int64{0}
		for range 4 {
			require.NoError(t, exchange(group[0], message(block, 1, 1), nil).err)
		}
		// The receive of a later message makes rank 0 hold the first of tag 0.
		require.NoError(t, exchange(group[1], message([]int64{1}, 0, 0), nil).err)
		require.NoError(t, exchange(group[1], message(nil, 0, 2), nil).err)
		require.NoError(t, exchange(group[0], nil, message(nil, 1, 2)).err)
		require.NoError(t, exchange(group[1], message([]int64{2}, 0, 0), nil).err)

		fifth := submitMessages(group[1], 1, nil, message(make([]int64, 8192), 0, 0))
		require.NoError(t, exchange(group[0], message(block, 1, 0), message(got, 1, 0)).err)
		require.Equal(t, []int64{1}, got)
		require.NoError(t, fifth.wait())
	})
}

func TestAPausedCallGoesOnWithoutItsCaller(t *testing.T) {
	eachMode(t, func(t *testing.T, options engine.Options) {
		group, data := newGroup(t, 2, options), [][]int64{make([]int64, 1<<20), make([]int64, 1<<20)}
		data[0][1<<19], data[1][1<<19] = 1, 2
		over, err := group[0].Start(&Call{Kind: call.Allreduce, Op: reduce.Sum, DType: reduce.Int64, In: asBytes(data[0]), Out: asBytes(data[0])})
		require.NoError(t, err)
		require.False(t, over)
		require.NoError(t, engine.Allreduce(group[1].TCPCollective, data[1], engine.Sum))
		for !over {
			over, err = group[0].Resume()
		}
		require.NoError(t, err)
		require.Equal(t, []int64{3, 3}, []int64{data[0][1<<19], data[1][1<<19]})

		_, paused, err := group[0].StartMessages(message(data[0], 1, 0), nil)
		require.NoError(t, err)
		require.NotNil(t, paused)
		require.NoError(t, exchange(group[1], nil, message(data[1], 0, 0)).err)
	})
}

func TestAReceiveIsUnderTheTimeoutOnlyWhileAwaited(t *testing.T) {
	const timeout = 200 * time.Millisecond
	group, got := newGroup(t, 2, engine.Options{}), []int64{0}
	require.NoError(t, group[0].SetTimeout(timeout))
	stop, never := submitMessages(group[0], 1, nil, message(got, 1, 0)), submitMessages(group[0], 2, nil, message(nil, 1, 1))
	time.Sleep(3 * timeout)
	require.NoError(t, exchange(group[1], message([]int64{7}, 0, 0), nil).err)
	<-stop.over
	require.NoError(t, stop.err)
	require.Equal(t, []int64{7}, got)
	require.Equal(t, engine.Timeout, causeOf(t, never.wait()))
}

func TestAStandingReceiveFailsAloneWhenItsSenderCloses(t *testing.T) {
	group := newGroup(t, 3, engine.Options{})
	standing := submitMessages(group[0], 1, nil, message(nil, 1, 0))
	require.NoError(t, group[1].Close())
	<-standing.over
	require.ErrorAs(t, standing.err, new(LoneError))
	require.Equal(t, engine.PeerLost, causeOf(t, standing.err))
	require.NoError(t, exchange(group[2], message(nil, 0, 0), nil).err)
	require.NoError(t, exchange(group[0], nil, message(nil, 2, 0)).err)
}

func TestAReceiveFromAnyRankFailsOnceAllOthersHaveClosed(t *testing.T) {
	group, got := newGroup(t, 3, engine.Options{Timeout: time.Hour}), []int64{0}
	require.NoError(t, exchange(group[2], message([]int64{5}, 0, 0), nil).err)
	require.NoError(t, group[1].Close())
	require.NoError(t, group[2].Close())
	require.Equal(t, &outcome{source: 2}, exchange(group[0], nil, message(got, engine.AnyRank, 0)))
	require.Equal(t, []int64{5}, got)
	require.Equal(t, engine.PeerLost, causeOf(t, exchange(group[0], nil, message(got, engine.AnyRank, 0)).err))
}
