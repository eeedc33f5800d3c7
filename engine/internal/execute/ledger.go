package execute

import (
	"time"

	"silvic-net/engine/internal/history"
	"silvic-net/engine/internal/wire"
)

// Totals count a group's work.
type Totals struct {
	Calls uint64
	Traffic
	InCalls, Waiting time.Duration
}

// Traffic counts bytes of payload.
type Traffic struct{ BytesSent, BytesReceived, WireBytesSent uint64 }

// ledger times the calls, and enters them in the history.
type ledger struct {
	history *history.Log
	calls   uint64
	inCalls time.Duration

	// These are of the current call.
	entry        uint64        // in the history, or 0
	started      time.Duration // or 0 between calls
	waitedBefore time.Duration // in earlier calls
}

// record enters a call in the history. A quick call is entered only as it ends, which halves the cost.
func (l *ledger) record(call *wire.Call, waited, ended time.Duration) {
	if waiting := waited - l.waitedBefore; l.entry == 0 {
		l.entry = l.history.Add(history.Collective, call, wire.Nobody, l.started, waiting, ended)
	} else {
		l.history.Update(l.entry, waiting, ended)
	}
}

func (l *ledger) complete(call *wire.Call, waited, now time.Duration) {
	l.record(call, waited, now)
	l.calls, l.inCalls, l.entry, l.started = l.calls+1, l.inCalls+now-l.started, 0, 0
}
