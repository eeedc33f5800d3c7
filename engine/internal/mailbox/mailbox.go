package mailbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/history"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// Config is what a mailbox works with.
type Config struct {
	Watch     *watch.Watch
	Dial      func(peer int) // starts to make a link, and returns at once
	Timeout   func() time.Duration
	Fail      func() // ends the group over the watch's fault, which closes the mailbox
	History   *history.Log
	Home      wait.Home
	RingOnly  bool
	MaxObject int64
}

// Totals count the bytes of a rank's messages.
type Totals struct{ BytesSent, BytesReceived, WireBytesSent uint64 }

// Mailbox holds a rank's messages. Any goroutine may call its methods.
type Mailbox struct {
	Config
	Links *link.Table
	rank  int
	bell  *link.Bell
	kick  chan struct{} // holds a token once the goroutine has something to look at
	tasks sync.WaitGroup

	// These are set under the watch's lock or the table's, where mu cannot be taken.
	left     []atomic.Bool // by rank
	newLinks atomic.Bool
	troubled atomic.Bool // there has been a notice, or a link has failed

	mu         sync.Mutex
	peers      []*peer    // by rank, or nil before the first use
	active     []*peer    // those that are not nil
	unfinished []*request // in the order made
	unmatched  []*arrival // in order of arrival
	spare      *Exchange  // so that a loop of blocking messages allocates nothing
	totals     Totals
	halted     bool  // nothing moves any more, and a fault is known or on its way
	failing    bool  // Fail has been called
	ending     error // once it is closed
	workers
	oversight
}

// New returns the mailbox of one of so many ranks. It must be started and closed.
func New(rank, world int) (*Mailbox, error) {
	bell, err := link.NewBell()
	if err != nil {
		return nil, err
	}
	b := &Mailbox{rank: rank, bell: bell, kick: make(chan struct{}, 1), left: make([]atomic.Bool, world), peers: make([]*peer, world)}
	b.sleeper.Bell, b.sleeper.Held, b.idle.L = bell, &b.mu, &b.mu
	b.Links = link.NewTable(world, func() { b.newLinks.Store(true); b.wake() }, func(peer int) { b.Dial(peer) })
	return b, nil
}

// Open readies the mailbox for use.
func (b *Mailbox) Open(config Config) {
	b.Config, b.spinner.Home = config, config.Home
	b.tasks.Go(b.work)
}

// Alarm takes each new notice. It never blocks.
func (b *Mailbox) Alarm(notice wire.Notice) {
	if notice.Departure == wire.Left && notice.Culprit >= 0 && notice.Culprit < len(b.left) {
		b.left[notice.Culprit].Store(true)
	}
	b.troubled.Store(true)
	b.wake()
}

func (b *Mailbox) wake() {
	b.bell.Ring()
	b.kickGoroutine()
}

func (b *Mailbox) kickGoroutine() {
	select {
	case b.kick <- struct{}{}:
	default:
	}
}

// Start begins a blocking send, receive or both, and works on them until the first pause. It returns the rank that the
// receive got its message from, or else an Exchange to resume.
func (b *Mailbox) Start(send, receive *Message) (source int, paused *Exchange, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	x := b.spare
	if b.spare = nil; x == nil {
		x = &Exchange{box: b, over: make(chan struct{}, 1)}
	}
	if err := b.post(x, send, receive); err != nil {
		return 0, nil, err
	}
	if x.open > 0 && !b.driven {
		b.drive(x)
		b.handOver()
		return x.outcome()
	}
	b.handOver()
	return x.await()
}

// Resume waits for a blocking exchange until the next pause. Its results are those of Start.
func (x *Exchange) Resume() (source int, paused *Exchange, err error) {
	x.box.mu.Lock()
	defer x.box.mu.Unlock()
	return x.await()
}

// Submit begins a send, a receive or both, and returns at once. Unless it returns an error, done is called once.
func (b *Mailbox) Submit(send, receive *Message, done func(source int, err error)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.handOver()
	return b.post(&Exchange{box: b, done: done}, send, receive)
}

// Totals returns the figures so far.
func (b *Mailbox) Totals() Totals {
	b.mu.Lock()
	defer b.mu.Unlock()
	totals := b.totals
	for _, p := range b.active {
		totals.WireBytesSent += p.writer.WireBytes
	}
	return totals
}

// Close fails all unfinished messages and all later ones. When it returns, no message's buffers are in use. It is
// called once, when the watch and the meeting have ended.
func (b *Mailbox) Close(ending error) {
	b.mu.Lock()
	b.ending, b.halted = ending, true
	for b.wake(); b.driven || b.polling; {
		b.idle.Wait()
	}
	for len(b.unfinished) > 0 {
		r := b.unfinished[0]
		r.exchange.err = ending
		b.finish(r)
	}
	b.mu.Unlock()
	b.tasks.Wait()
	b.Links.Close()
	b.bell.Close()
}

// LogUnreceived warns of the messages that have come and that no receive has taken.
func (b *Mailbox) LogUnreceived() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.unfinished) == 0 { // or else there is no bound on what could be read
		for b.pass() {
		}
	}
	if n := len(b.unmatched); n > 0 && b.ending == nil {
		first := b.unmatched[0]
		b.Watch.Log.Warn(fmt.Sprintf("rank %d closes its group with %d messages that it never received; the first is rank %d's %s",
			b.rank, n, first.source, first.contents.format("send", "dest", b.rank, first.tag)))
	}
}

// The methods below are called with mu held.

func (b *Mailbox) post(x *Exchange, send, receive *Message) (err error) {
	switch {
	case b.ending != nil:
		return b.ending
	case send == nil && receive == nil:
		return errors.New("there is nothing to send or receive")
	case send != nil && receive != nil && call.Overlap(send.Data, receive.Data):
		return errors.New("the buffers to send and to receive overlap")
	}
	if send != nil {
		err = b.load(x, &x.send, send, true)
	}
	if receive != nil && err == nil {
		err = b.load(x, &x.receive, receive, false)
	}
	if err != nil {
		return err
	}
	b.posted++
	now := watch.Monotonic()
	if send != nil {
		b.begin(&x.send, history.Send, now)
	}
	if receive != nil {
		b.begin(&x.receive, history.Receive, now)
	}
	defer b.Watch.RecoverPanic()
	// A send could succeed without its receiver, and must not where the group has ended or that rank has left.
	if send != nil && !b.halted && b.Watch.Fault() == nil && !b.left[send.Peer].Load() {
		b.startSend(&x.send)
	}
	if receive != nil && !b.halted {
		b.startReceive(&x.receive)
	}
	return nil
}

func (b *Mailbox) begin(r *request, role history.Role, now time.Duration) {
	head := r.contents.head(r.tag)
	r.started, r.entry, b.unfinished = now, b.History.Add(role, &head, r.peer, now, 0, 0), append(b.unfinished, r)
}

func (b *Mailbox) finish(r *request) {
	if b.ending == nil {
		now := watch.Monotonic()
		b.History.Update(r.entry, cmp.Or(r.moving, now)-r.started, now)
	}
	if i := slices.Index(b.unfinished, r); i >= 0 {
		b.unfinished = slices.Delete(b.unfinished, i, i+1)
	}
	b.progressed(r)
	x := r.exchange
	*r = request{}
	switch x.open--; {
	case x.open > 0:
	case x.done != nil:
		x.done(x.source, x.err)
	case x.parked:
		x.over <- struct{}{}
	}
}

// await leaves the work to others, until the exchange is over or it is time for a pause.
func (x *Exchange) await() (source int, paused *Exchange, err error) {
	if x.open > 0 {
		x.parked = true
		x.box.mu.Unlock()
		select {
		case <-x.over:
		case <-time.After(pauseEvery):
		}
		x.box.mu.Lock()
		if x.parked = false; len(x.over) > 0 {
			<-x.over
		}
	}
	return x.outcome()
}

func (x *Exchange) outcome() (source int, paused *Exchange, err error) {
	if x.open > 0 {
		return 0, x, nil
	}
	x.box.spare = x
	return x.source, nil, x.err
}
