package engine

import (
	"net"
	"strconv"
	"sync/atomic"

	"silvic-net/engine/internal/expose"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/wire"
)

// Listener holds a rank's port from [Bind] until [Connect], so that nothing else can take it in between.
type Listener struct {
	reservation atomic.Pointer[rendezvous.Reservation]
	address     string
	listenerForBindings
}

type listenerForBindings = expose.Ref[func() []int]

// Bind listens on one address of this host: on the first of the ports that is free, or on any port if none is given.
// If none of them is free, it shares one that an open group of this process listens on.
func Bind(host string, ports ...int) (*Listener, error) {
	if rendezvous.IsWildcard(rendezvous.CleanHost(host)) {
		return nil, usage("peers cannot dial %q: bind this host's own address, or use bind_advertised "+
			"(BindAdvertised in Go) to listen everywhere and advertise one", host)
	}
	return bind(host, host, ports, func(bound *net.TCPAddr) string { return bound.String() })
}

// BindAdvertised is like [Bind], but tells peers to dial another address, "host" or "host:port". The host to listen
// on may be "0.0.0.0" or "::".
func BindAdvertised(host, advertised string, ports ...int) (*Listener, error) {
	if whole, err := rendezvous.CleanAddress(advertised); err == nil {
		name, _, _ := net.SplitHostPort(whole)
		return bind(host, name, ports, func(*net.TCPAddr) string { return whole })
	}
	name := rendezvous.CleanHost(advertised)
	if !rendezvous.IsHost(name) {
		return nil, usage("cannot advertise %q: give a host, or a host:port, that peers can dial", advertised)
	}
	return bind(host, name, ports, func(bound *net.TCPAddr) string { return net.JoinHostPort(name, strconv.Itoa(bound.Port)) })
}

func bind(host, advertised string, ports []int, advertise func(bound *net.TCPAddr) string) (*Listener, error) {
	if err := checkFIPS(); err != nil {
		return nil, err
	}
	if err := rendezvous.CheckPorts(ports); err != nil {
		return nil, usage("%v", err)
	}
	if host = rendezvous.CleanHost(host); !rendezvous.IsHost(host) && !rendezvous.IsWildcard(host) {
		return nil, usage("cannot listen on %q: give a host name or an IP address, and any port separately", host)
	}
	reservation, err := rendezvous.Listen(host, advertised, ports)
	if err != nil {
		return nil, &Error{Cause: Rendezvous, Rank: wire.Nobody, Peer: wire.Nobody, message: err.Error()}
	}
	l := &Listener{address: advertise(reservation.Address)}
	l.reservation.Store(reservation)
	l.listenerForBindings = expose.NewRef(l.descriptors)
	return l, nil
}

// Address is the "host:port" that peers should dial.
func (l *Listener) Address() string { return l.address }

// Close frees the port, unless [Connect] has taken the listener over. It may be called again.
func (l *Listener) Close() error {
	if reservation := l.reservation.Swap(nil); reservation != nil {
		reservation.Close()
	}
	return nil
}

func (l *Listener) descriptors() (fds []int) {
	if reservation := l.reservation.Load(); reservation != nil {
		fds = reservation.Descriptors()
	}
	return fds
}
