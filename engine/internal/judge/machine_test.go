package judge

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

func newMachine() *Machine { return New(Config{Roster: roster, Heartbeat: time.Minute}) }

func TestTheVerdictIsTheEarliestNoticeForTheLowestTurn(t *testing.T) {
	m := newMachine()
	for _, notice := range []wire.Notice{{Culprit: 1, Turn: 5}, {Culprit: 2, Turn: 4}, {Culprit: 3, Turn: 4}, {Culprit: 1, Turn: 4}} {
		m.Post(Moment{Position: Position{Turn: 4}}, notice)
	}
	_, found := m.Verdict(3)
	require.False(t, found)
	verdict, _ := m.Verdict(5)
	require.Equal(t, wire.Notice{Culprit: 2, Turn: 4}, verdict)
}

func TestANewNeighbourGetsEarlierNoticesInOrder(t *testing.T) {
	m := newMachine()
	first, second := wire.Notice{Culprit: 3}, wire.Notice{Culprit: 2}
	m.Post(Moment{}, first)
	m.Post(Moment{}, second)
	conn := m.Attach(Moment{}, 1, Next, time.Minute)
	require.Equal(t, []Send{{conn, first}, {conn, second}}, m.TakeOutput().Sends)
}

func TestHeartbeatsSuitTheLeastPatientNeighbour(t *testing.T) {
	m := newMachine()
	m.Tick(Moment{})
	require.Equal(t, 250*ms, m.TakeOutput().Deadline)
	conn := m.Attach(Moment{Now: ms}, 1, Next, 80*ms)
	require.Equal(t, ms, m.TakeOutput().Deadline)
	m.Tick(Moment{Now: ms})
	require.Equal(t, Output{Sends: []Send{{conn, wire.Heartbeat{}}}, Deadline: 11 * ms}, m.TakeOutput())
}

func TestAClosedRankBlamesNobodyForHangingUp(t *testing.T) {
	m := newMachine()
	conn := m.Attach(Moment{}, 1, Next, time.Minute)
	m.Close()
	m.Disconnected(Moment{}, conn, io.EOF)
	_, found := m.Verdict(1)
	require.False(t, found)
}

func TestARankThatClosesWhileItIsDialledRoundAGapHasNotDied(t *testing.T) {
	for _, side := range []Side{Next, Previous} {
		m := newMachine()
		m.AllowDials(AnyRank)
		m.Disconnected(Moment{}, m.Attach(Moment{}, 2, side, time.Minute), io.EOF)
		_, failed := m.Fault()
		require.False(t, failed)
	}
}
