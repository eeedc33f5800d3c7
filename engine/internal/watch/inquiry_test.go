package watch

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

func TestARankCutOffFromTheNewsBlamesTheKnownFaultAndNotItsPeer(t *testing.T) {
	w := Start(Config{Roster: roster, Heartbeat: time.Minute, Alarm: func() {}})
	defer w.Close()
	turn := w.Enter(&wire.Call{Number: 1})
	w.Post(wire.Notice{Cause: wire.PeerLost, Culprit: 1, Turn: turn + 1, Text: "killed"})
	w.Post(wire.Notice{Cause: wire.PeerLost, Culprit: 3, Turn: turn + 1, Text: "left because of that"})
	w.Broken(2, io.EOF)
	var verdict wire.Notice
	require.Eventually(t, func() (found bool) {
		verdict, found = w.Verdict(turn)
		return found
	}, 30*time.Second, time.Millisecond)
	require.Equal(t, wire.Notice{Cause: wire.PeerLost, Culprit: 1, Turn: turn, Text: "killed"}, verdict)
}
