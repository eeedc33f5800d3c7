package mailbox

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/wait"
	"silvic-net/engine/internal/watch"
	"silvic-net/engine/internal/wire"
)

// pauseEvery is how long a message keeps its caller from checking for signals, and how often the goroutine looks in.
const pauseEvery = 50 * time.Millisecond

// clockEvery is how many passes that move something a caller makes between looks at the clock.
const clockEvery = 8

// workers says who is moving frames.
type workers struct {
	driven  bool      // a caller is
	polling bool      // that caller or the goroutine is asleep on the links
	idle    sync.Cond // signals that either has ceased, once the mailbox is closed
	posted  uint64    // exchanges so far
	spinner wait.Spinner
	sleeper wait.Sleeper
}

// drive has a caller work until its exchange is over, or until it is time for a pause.
func (b *Mailbox) drive(x *Exchange) {
	runtime.LockOSThread()
	b.driven = true
	defer func() {
		runtime.UnlockOSThread()
		if b.driven = false; b.ending != nil {
			b.idle.Broadcast()
		}
	}()
	defer b.Watch.RecoverPanic()
	if b.polling {
		b.bell.Ring()
	}
	var now, pauseAt time.Duration
	waiting, asleep := false, false
	for passes := 1; x.open > 0 && b.ending == nil && now <= pauseAt; passes++ {
		moved := b.passFor(x)
		if moved && waiting {
			waiting, asleep = false, false
			b.spinner.Finish(now)
		}
		if moved && passes%clockEvery != 0 {
			continue
		}
		if now = watch.Monotonic(); pauseAt == 0 {
			pauseAt = now + pauseEvery
		}
		if !moved && !waiting {
			waiting = true
			b.spinner.Start(now)
		}
		b.mu.Unlock()
		asleep = !moved && (asleep || !b.spinner.Spin(now))
		b.mu.Lock()
		if asleep && !b.pass() && x.open > 0 {
			if b.sleep(pauseAt - now) {
				return
			}
			now = watch.Monotonic()
		}
	}
}

// passFor tries only the links that an exchange needs, if nothing else is waiting.
func (b *Mailbox) passFor(x *Exchange) (moved bool) {
	sends, receives := x.send.exchange != nil, x.receive.exchange != nil
	if len(b.unfinished) > x.open || receives && x.receive.peer == wire.Nobody {
		return b.pass()
	}
	b.adoptLinks()
	to, from := x.send.peer, x.receive.peer
	if sends {
		moved = b.serve(b.peer(to))
	}
	return receives && (!sends || from != to) && b.serve(b.peer(from)) || moved
}

// sleep waits for any link, after a pass in which nothing moved. It reports whether a signal cut it short.
func (b *Mailbox) sleep(limit time.Duration) (interrupted bool) {
	if b.checkFailures(); b.ending != nil {
		return false
	}
	if b.polling { // the goroutine has yet to make way
		b.mu.Unlock()
		link.Yield()
		b.mu.Lock()
		return false
	}
	for _, p := range b.active {
		if p.in != nil && p.inErr == nil && !b.halted {
			b.sleeper.Add(p.in)
		}
		if p.blocked() && !b.halted {
			b.sleeper.Add(p.out)
		}
	}
	b.polling = true
	interrupted, err := b.sleeper.Sleep(max(limit, 0))
	if b.polling = false; b.ending != nil {
		b.idle.Broadcast()
	} else if err != nil {
		b.halt(wire.Notice{Cause: wire.Failure, Culprit: b.rank, Text: fmt.Sprintf("poll failed on rank %d: %v", b.rank, err)})
	}
	return interrupted
}

// hasWork reports whether a request is unfinished, or a frame waits for a link that may still take it.
func (b *Mailbox) hasWork() bool {
	return len(b.unfinished) > 0 || slices.ContainsFunc(b.active, func(p *peer) bool {
		return !p.frames.empty() && p.outErr == nil && !b.left[p.rank].Load()
	})
}

// handOver follows a caller's work, and tells whoever carries on.
func (b *Mailbox) handOver() {
	switch {
	case b.polling:
		b.bell.Ring()
	case !b.driven && (b.posted == 1 || b.hasWork()):
		b.kickGoroutine()
	}
}

// work is the goroutine. It keeps off the links while callers keep coming, since they are quicker by themselves.
func (b *Mailbox) work() {
	<-b.kick
	ticker := time.NewTicker(pauseEvery)
	defer ticker.Stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	var spinner wait.Spinner
	for seen := uint64(0); b.ending == nil; {
		if b.review(); !b.driven && (b.hasWork() || b.posted == seen) {
			b.workAlone(&spinner)
			continue
		}
		for posted, due := b.posted, false; !due && b.ending == nil; {
			b.mu.Unlock()
			select {
			case <-b.kick:
			case <-ticker.C:
				due, seen = true, posted
			}
			b.mu.Lock()
			due = due || !b.driven && b.hasWork()
		}
	}
}

// workAlone makes passes until something moves, or until it has slept.
func (b *Mailbox) workAlone(spinner *wait.Spinner) {
	defer b.Watch.RecoverPanic()
	if !b.hasWork() {
		if !b.pass() {
			b.sleep(time.Hour)
		}
		return
	}
	spinner.Start(watch.Monotonic())
	for spins, moved := true, false; !moved && !b.driven && b.ending == nil; {
		if moved = b.pass(); !moved && !spins {
			b.sleep(pauseEvery)
			break
		}
		b.mu.Unlock()
		spins = moved || spinner.Spin(watch.Monotonic())
		b.mu.Lock()
	}
	spinner.Finish(watch.Monotonic())
}
