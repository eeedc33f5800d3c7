package rendezvous

import (
	"crypto/rand"
	"net"
	"slices"
	"sync"

	"silvic-net/engine/internal/wire"
)

// Reservation is one group's share of a listening port. A group listens for its whole life, so when no port is free, groups
// of one process share one. Each hello says which of them it is for.
type Reservation struct {
	Address  *net.TCPAddr
	ID       wire.GroupID
	listener *listener

	endpoint *Endpoint // or nil before set-up; ports.Mutex guards these
	formed   bool
}

// ports holds this process's reservations.
var ports struct {
	sync.Mutex
	reservations []*Reservation
}

// newReservation is called with ports locked.
func newReservation(l *listener) *Reservation {
	r := &Reservation{Address: l.socket.Addr().(*net.TCPAddr), listener: l}
	_, _ = rand.Read(r.ID[:]) // it never fails
	ports.reservations = append(ports.reservations, r)
	return r
}

// Reserve reserves the port of a new listener.
func Reserve(socket net.Listener) *Reservation {
	ports.Lock()
	defer ports.Unlock()
	l := &listener{socket: socket}
	l.route = l.routeByGroup
	return newReservation(l)
}

// reserveShared reserves the first of some ports that only formed groups hold, or returns nil. A group that is forming has
// no id that its peers know, so a port can have only one such. The socket must listen on dialled, where peers will come.
func reserveShared(ip, dialled net.IP, numbers []int) *Reservation {
	ports.Lock()
	defer ports.Unlock()
	for _, number := range numbers {
		for _, r := range ports.reservations {
			sameHost := covers(r.listener.socket.Addr().(*net.TCPAddr).IP, dialled)
			forming := func(other *Reservation) bool { return other.listener == r.listener && !other.formed }
			if r.Address.Port == number && sameHost && !slices.ContainsFunc(ports.reservations, forming) {
				shared := newReservation(r.listener)
				shared.Address = &net.TCPAddr{IP: ip, Port: number}
				return shared
			}
		}
	}
	return nil
}

// covers reports whether a socket that is bound to one address takes connections to another.
func covers(bound, ip net.IP) bool {
	return bound.Equal(ip) || bound.IsUnspecified() && (bound.To4() == nil || ip.To4() != nil)
}

// share makes another reservation on the same port, which only hellos with its id reach. It is nil if r is closed.
func (r *Reservation) share() *Reservation {
	ports.Lock()
	defer ports.Unlock()
	if !slices.Contains(ports.reservations, r) {
		return nil
	}
	shared := newReservation(r.listener)
	shared.Address, shared.formed = r.Address, true
	return shared
}

// routeByGroup returns the endpoint that a hello is for, if there is one. A nil hello goes to any, the forming first.
func (l *listener) routeByGroup(hello *wire.Hello) (found *Endpoint, isAbsent bool) {
	isAbsent = hello != nil && hello.Group != wire.GroupID{}
	ports.Lock()
	defer ports.Unlock()
	for _, r := range ports.reservations {
		switch {
		case r.listener != l:
		case r.endpoint == nil:
			isAbsent = isAbsent && hello.Group != r.ID
		case !r.formed && (hello == nil || hello.Group == wire.GroupID{}), hello != nil && hello.Group == r.ID:
			return r.endpoint, false
		case hello == nil:
			found = r.endpoint
		}
	}
	return found, isAbsent
}

func (r *Reservation) serve(e *Endpoint) {
	ports.Lock()
	defer ports.Unlock()
	r.endpoint = e
	r.listener.open()
}

func (r *Reservation) markFormed() {
	ports.Lock()
	defer ports.Unlock()
	r.formed = true
}

// Descriptors lists the listening socket, unless it is closed.
func (r *Reservation) Descriptors() []int { return r.listener.descriptors() }

// Close gives the reservation up, and frees the port if no other group has one. It is called once. A nil reservation is none.
func (r *Reservation) Close() {
	if r == nil {
		return
	}
	ports.Lock()
	ports.reservations = slices.DeleteFunc(ports.reservations, func(other *Reservation) bool { return other == r })
	last := !slices.ContainsFunc(ports.reservations, func(other *Reservation) bool { return other.listener == r.listener })
	if last {
		r.listener.close() // under the lock, so that the port is never both unreserved and in use
	}
	ports.Unlock()
	if last {
		r.listener.tasks.Wait()
	}
}
