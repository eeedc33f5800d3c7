package engine

import (
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

// tamper may change the bytes that a forwarder relays toward a rank, given the hello that opened their connection.
type tamper func(hello wire.Hello, data []byte) []byte

// forwarders stand before ranks, like a NAT's.
type forwarders struct {
	change tamper

	mu       sync.Mutex
	relayed  []*relayed
	recorded []byte // both ways
	records  bool
}

type relayed struct {
	hello        wire.Hello
	outer, inner *net.TCPConn
	forgotten    bool // it is reset at the dialer's next bytes, which are lost
}

// bindBehindForwarders puts each rank on a host of its own.
func bindBehindForwarders(t *testing.T, world int, change tamper) (listeners []*Listener, addresses []string) {
	return (&forwarders{change: change}).bind(t, world)
}

func (f *forwarders) bind(t *testing.T, world int) (listeners []*Listener, addresses []string) {
	for r := range world {
		front, err := net.Listen("tcp", loopbackHost(r)+":0")
		require.NoError(t, err)
		l, err := BindAdvertised("127.0.0.1", front.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = front.Close(), l.Close() })
		hidden := l.reservation.Load().Address.String()
		go func() {
			for outer, err := front.Accept(); err == nil; outer, err = front.Accept() {
				go f.relay(outer.(*net.TCPConn), hidden)
			}
		}()
		listeners, addresses = append(listeners, l), append(addresses, l.Address())
	}
	return listeners, addresses
}

func (f *forwarders) join(t *testing.T, world int, options Options) []*TCPCollective {
	listeners, addresses := f.bind(t, world)
	options.TCPOnly = true
	return joinAll(t, listeners, addresses, options)
}

// Write records bytes.
func (f *forwarders) Write(data []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.records {
		f.recorded = append(f.recorded, data...)
	}
	return len(data), nil
}

// connections returns those that have been relayed so far.
func (f *forwarders) connections() []*relayed {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.relayed)
}

func (r *relayed) reset() {
	_, _ = r.outer.SetLinger(0), r.inner.SetLinger(0)
	_, _ = r.outer.Close(), r.inner.Close()
}

func (f *forwarders) forget(r *relayed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.forgotten = true
}

func (f *forwarders) relay(outer *net.TCPConn, target string) {
	defer outer.Close() //nolint:errcheck
	inner, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer inner.Close() //nolint:errcheck
	go func() {
		_, _ = io.Copy(outer, io.TeeReader(inner, f))
		_ = outer.Close()
	}()
	hello, data, err := wire.ReadHello(outer)
	r := &relayed{hello: hello, outer: outer, inner: inner.(*net.TCPConn)}
	f.mu.Lock()
	f.relayed = append(f.relayed, r)
	f.mu.Unlock()
	for buffer, n := make([]byte, 1<<16), 0; err == nil; data = buffer[:n] {
		f.mu.Lock()
		if r.forgotten {
			r.reset()
		}
		f.mu.Unlock()
		if _, _ = f.Write(data); f.change != nil {
			data = f.change(hello, data)
		}
		if _, err = inner.Write(data); err == nil {
			n, err = outer.Read(buffer)
		}
	}
}
