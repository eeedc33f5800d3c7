package mailbox

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/driver"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/history"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// Config is what a mailbox works with.
type Config struct {
	Watch     *watch.Watch
	History   *history.Log
	RingOnly  bool
	MaxObject int64
}

// Totals count the bytes of a rank's messages.
type Totals struct{ BytesSent, BytesReceived, WireBytesSent uint64 }

// Mailbox holds a rank's messages. Any goroutine may call its methods.
type Mailbox struct {
	Config
	Links      *link.Table
	rank       int
	fullCredit int

	// These are set under the watch's lock or the table's, where the lane's cannot be taken.
	left     []atomic.Bool // by rank
	newLinks atomic.Bool
	troubled atomic.Bool // there has been a notice, or a link has failed

	lane        *driver.Lane // whose lock guards the rest
	peers       []*peer      // by rank, or nil before the first use
	active      []*peer      // those that are not nil
	lines       lines
	unfinished  request // those that are form a circle through this one
	open        int     // how many they are
	fromAnyRank int     // of those, the receives that any rank's message could match
	async       map[int64]*Exchange
	spare       *Exchange // so that a loop of blocking messages allocates nothing
	granted     int       // credit beyond the usual, to all senders
	passes      uint      // that had a focus
	totals      Totals
	halted      bool // nothing moves any more, and a fault is known or on its way
}

// New makes the mailbox of one of so many ranks the work of a lane. Its Config must be set before the driver starts.
// dial starts to make a link, and returns at once.
func New(lane *driver.Lane, rank, world int, dial func(peer int)) *Mailbox {
	b := &Mailbox{
		rank: rank, fullCredit: FullCredit, lane: lane, left: make([]atomic.Bool, world), peers: make([]*peer, world),
		lines: lines{byKey: map[uint64]*line{}}, async: map[int64]*Exchange{},
	}
	b.unfinished.previous, b.unfinished.next = &b.unfinished, &b.unfinished
	b.Links = link.NewTable(world, func() { b.newLinks.Store(true); lane.Wake() }, dial)
	lane.Assign(b, true)
	return b
}

// Start begins a blocking send, receive or both, and runs them until the first pause. Either may be nil. It returns
// the rank that the receive got its message from, or else an Exchange to resume.
func (b *Mailbox) Start(send, receive *Message) (source int, paused *Exchange, err error) {
	b.lane.Lock()
	defer b.lane.Unlock()
	x := b.spare
	if b.spare = nil; x == nil {
		x = &Exchange{box: b, waiters: 1}
		x.op.Owner = x
	}
	x.op.Reset()
	if err := b.post(x, send, receive); err != nil {
		return 0, nil, err
	}
	return x.run()
}

// Resume runs a blocking exchange until the next pause. Its results are those of Start.
func (x *Exchange) Resume() (source int, paused *Exchange, err error) {
	x.box.lane.Lock()
	defer x.box.lane.Unlock()
	return x.run()
}

// Submit begins a send, a receive or both under an id that is not 0, and returns at once. Unless it returns an error,
// done is called once.
func (b *Mailbox) Submit(id int64, send, receive *Message, done func(source int, err error)) error {
	x := &Exchange{box: b, id: id}
	x.op.OnDone = func(err error) {
		delete(b.async, id)
		done(x.source, err)
	}
	b.lane.Lock()
	defer b.lane.Unlock()
	err := b.post(x, send, receive)
	if x.open > 0 {
		b.async[id] = x
	}
	b.lane.Submitted()
	return err
}

// Await counts somebody who starts or stops waiting for a submitted exchange. A receive is under the timeout only in
// between, and other ranks can then follow a chain of waits through this one.
func (b *Mailbox) Await(id int64, waiting bool) {
	b.lane.Lock()
	defer b.lane.Unlock()
	x, change := b.async[id], 1
	if !waiting {
		change = -1
	}
	if x == nil || x.waiters+change < 0 {
		return
	}
	x.waiters += change
	for _, r := range [...]*request{&x.send, &x.receive} {
		if r.exchange != nil {
			b.lane.Count(&r.line.timer, change, change)
		}
	}
	b.lane.Await(&x.op, change)
}

// Totals returns the figures so far.
func (b *Mailbox) Totals() Totals {
	b.lane.Lock()
	defer b.lane.Unlock()
	totals := b.totals
	for _, p := range b.active {
		totals.WireBytesSent += p.writer.WireBytes
	}
	return totals
}

// LogUnreceived warns of the messages that have come and that no receive has taken.
func (b *Mailbox) LogUnreceived() {
	b.lane.Lock()
	defer b.lane.Unlock()
	if b.lane.Stopped() {
		return
	}
	if b.open == 0 { // or else there is no bound on what could be read
		for b.pass() {
		}
	}
	count := 0
	for _, p := range b.active {
		count += p.unmatched.Len()
	}
	if a := b.firstUnmatched(wire.Nobody); a != nil {
		b.Watch.Log.Warn(fmt.Sprintf("rank %d closes its group with %d messages that it never received; the first is rank %d's %s",
			b.rank, count, a.source, failure.FormatMessage(a.contents.head(a.tag), true, b.rank)))
	}
}

// The methods below are called with the lane locked.

func (x *Exchange) run() (source int, paused *Exchange, err error) {
	over, err := x.box.lane.Run(&x.op)
	if !over {
		return 0, x, nil
	}
	x.box.spare = x
	return x.source, nil, err
}

func (b *Mailbox) post(x *Exchange, send, receive *Message) (err error) {
	switch {
	case b.lane.Stopped():
		return b.lane.Ending()
	case send == nil && receive == nil:
		return errors.New("there is nothing to send or receive")
	case send != nil && receive != nil && call.Overlap(send.Data, receive.Data):
		return errors.New("the buffers to send and to receive overlap")
	}
	if send != nil {
		err = b.load(&x.send, send, true)
	}
	if receive != nil && err == nil {
		err = b.load(&x.receive, receive, false)
	}
	if err != nil {
		return err
	}
	x.err = nil
	if send != nil {
		b.begin(x, &x.send)
	}
	if receive != nil {
		b.begin(x, &x.receive)
	}
	defer b.Watch.RecoverPanic()
	// A send could succeed without its receiver, and must not where the group has ended or that rank has left.
	if send != nil && !b.halted && !b.Watch.HasFault() && !b.left[send.Peer].Load() {
		b.startSend(&x.send)
	}
	b.record(&x.send, 0)
	b.record(&x.receive, 0)
	if receive != nil && !b.halted {
		b.startReceive(&x.receive)
	}
	return nil
}

// begin makes a request unfinished. No message can match a receive until startReceive.
func (b *Mailbox) begin(x *Exchange, r *request) {
	last := b.unfinished.previous
	r.previous, r.next, last.next, b.unfinished.previous = last, &b.unfinished, r, r
	r.exchange, r.line = x, b.lineOf(r.peer, r.tag, r.sends)
	b.track(r, 1)
}

// record enters a request in the history, once. For a send, that follows its first bytes, which the peer is waiting for.
// One that is over by then is entered as it ends.
func (b *Mailbox) record(r *request, now time.Duration) {
	if r.exchange != nil && r.entry == 0 {
		head, role := r.contents.head(r.tag), history.Receive
		if r.sends {
			role = history.Send
		}
		if r.started = now; now == 0 {
			r.started = b.Watch.Elapsed()
		}
		r.entry = b.History.Add(role, &head, r.peer, r.started, history.AllAlong, 0)
	}
}

// track adds a request to all that count it, or takes it away. A send is always under the timeout.
func (b *Mailbox) track(r *request, change int) {
	x, timed := r.exchange, r.exchange.waiters
	if r.sends {
		timed++
	}
	x.open, b.open, r.line.requests = x.open+change, b.open+change, r.line.requests+change
	b.lane.Count(&r.line.timer, change*timed, change*x.waiters)
	b.count(r, change)
}

// count counts a request by the peer that it needs.
func (b *Mailbox) count(r *request, change int) {
	switch {
	case r.peer == wire.Nobody:
		b.fromAnyRank += change
	case r.sends:
		b.peer(r.peer).sends += change
	default:
		b.peer(r.peer).receives += change
	}
}

// startMoving ends the wait of an offer, or of its receive.
func (b *Mailbox) startMoving(r *request) {
	r.moving = b.Watch.Elapsed()
	b.record(r, r.moving)
	b.History.Update(r.entry, r.moving-r.started, 0)
}

func (b *Mailbox) finish(r *request, err error) {
	x, now := r.exchange, b.Watch.Elapsed()
	b.record(r, now)
	if waiting := cmp.Or(r.moving, now) - r.started; err == nil {
		b.History.Update(r.entry, waiting, now)
	} else {
		b.History.Update(r.entry, waiting, 0)
		x.err = err
	}
	b.lane.Progressed(&r.line.timer)
	b.track(r, -1)
	r.previous.next, r.next.previous = r.next, r.previous
	if *r = (request{}); x.open == 0 {
		b.lane.Finish(&x.op, x.err)
	}
}
