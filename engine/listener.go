package engine

import (
	"net"
	"strconv"
	"sync/atomic"

	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/wire"
)

// Listener holds a rank's port from [Bind] until [Connect], so that nothing else can take it in between.
type Listener struct {
	socket  atomic.Pointer[net.TCPListener]
	address string
}

// Bind listens on one address of this host: on the first of the ports that is free, or on any port if none is given.
func Bind(host string, ports ...int) (*Listener, error) {
	if rendezvous.IsWildcard(rendezvous.CleanHost(host)) {
		return nil, usage("peers cannot dial %q: bind this host's own address, or use bind_advertised "+
			"(BindAdvertised in Go) to listen everywhere and advertise one", host)
	}
	return bind(host, ports, func(bound *net.TCPAddr) string { return bound.String() })
}

// BindAdvertised is like [Bind], but tells peers to dial another address, "host" or "host:port". The host to listen
// on may be "0.0.0.0" or "::".
func BindAdvertised(host, advertised string, ports ...int) (*Listener, error) {
	if whole, err := rendezvous.CleanAddress(advertised); err == nil {
		return bind(host, ports, func(*net.TCPAddr) string { return whole })
	}
	name := rendezvous.CleanHost(advertised)
	if !rendezvous.IsHost(name) {
		return nil, usage("cannot advertise %q: give a host, or a host:port, that peers can dial", advertised)
	}
	return bind(host, ports, func(bound *net.TCPAddr) string { return net.JoinHostPort(name, strconv.Itoa(bound.Port)) })
}

func bind(host string, ports []int, advertise func(bound *net.TCPAddr) string) (*Listener, error) {
	if err := rendezvous.CheckPorts(ports); err != nil {
		return nil, usage("%v", err)
	}
	if host = rendezvous.CleanHost(host); !rendezvous.IsHost(host) && !rendezvous.IsWildcard(host) {
		return nil, usage("cannot listen on %q: give a host name or an IP address, and any port separately", host)
	}
	socket, err := rendezvous.Listen(host, ports)
	if err != nil {
		return nil, &Error{Cause: Rendezvous, Rank: wire.Nobody, Peer: wire.Nobody, message: err.Error()}
	}
	l := &Listener{address: advertise(socket.Addr().(*net.TCPAddr))}
	l.socket.Store(socket)
	return l, nil
}

// Address is the "host:port" that peers should dial.
func (l *Listener) Address() string { return l.address }

// Close frees the port, unless [Connect] has taken the listener over. It may be called again.
func (l *Listener) Close() error {
	if socket := l.socket.Swap(nil); socket != nil {
		_ = socket.Close()
	}
	return nil
}

// Descriptors is for language bindings: see [TCPCollective.Descriptors].
func (l *Listener) Descriptors() (fds []int) {
	if socket := l.socket.Load(); socket != nil {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { fds = append(fds, int(fd)) })
		}
	}
	return fds
}
