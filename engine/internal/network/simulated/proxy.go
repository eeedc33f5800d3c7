package simulated

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"silvic-net/engine/internal/network"
)

// Proxy forwards the connections that come to one address. Its host acknowledges bytes that it has yet to pass on.
type Proxy struct {
	world           *World
	address, target netip.AddrPort
	tasks           sync.WaitGroup

	process *Process
	stop    context.CancelFunc
}

// StartProxy starts one. It must be stopped.
func (w *World) StartProxy(address, target netip.AddrPort) *Proxy {
	p := &Proxy{world: w, address: address, target: target}
	p.start(true)
	return p
}

func (p *Proxy) start(forwards bool) {
	ctx, stop := context.WithCancel(context.Background())
	process := p.world.Start(p.address.Addr())
	p.process, p.stop = process, stop
	l := process.Listen(p.address.Port())
	context.AfterFunc(ctx, func() { _ = l.Close() })
	p.tasks.Go(func() {
		for outer, err := l.Accept(); err == nil; outer, err = l.Accept() {
			p.tasks.Go(func() {
				defer func() { _ = outer.Close() }()
				if forwards {
					p.relay(ctx, process, outer.(network.Conn))
				}
			})
		}
	})
}

func (p *Proxy) relay(ctx context.Context, process *Process, outer network.Conn) {
	inner, err := process.Dial(ctx, p.target)
	if err != nil {
		return
	}
	closeBoth := func() { _, _ = outer.Close(), inner.Close() }
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()
	var ways sync.WaitGroup
	for _, way := range [][2]network.Conn{{outer, inner}, {inner, outer}} {
		ways.Go(func() {
			if pass(way[0], way[1]) {
				_ = way[1].CloseWrite()
			} else {
				closeBoth()
			}
		})
	}
	ways.Wait()
}

// pass copies a stream, and reports whether that came to its end.
func pass(from, to net.Conn) (ended bool) {
	for buffer := make([]byte, 512); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return err == io.EOF
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return false
		}
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 4*n)
		}
	}
}

// Restart has the proxy stall, and then hang up, which destroys what it has taken meanwhile. For a while after that it
// either refuses new connections, or accepts them and hangs up. One goroutine at a time may restart a proxy.
func (p *Proxy) Restart(stalls, isDown time.Duration, refuses bool) {
	p.process.Freeze()
	time.Sleep(stalls)
	if p.Stop(); !refuses {
		p.start(false)
	}
	time.Sleep(isDown)
	p.Stop()
	p.start(true)
}

// Stop ends the proxy and its connections.
func (p *Proxy) Stop() {
	p.process.Kill()
	p.stop()
	p.tasks.Wait()
}
