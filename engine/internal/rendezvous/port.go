package rendezvous

import (
	"crypto/rand"
	"net"
	"slices"
	"sync"

	"silvic-net/engine/internal/wire"
)

// Claim is one group's share of a listening port. A group listens for its whole life, so when no port is free, groups
// of one process share one. Each hello says which of them it is for.
type Claim struct {
	Address *net.TCPAddr
	ID      wire.GroupID
	door    *door

	meeting *Meeting // or nil before set-up; ports.Mutex guards these
	formed  bool
}

// ports holds this process's claims.
var ports struct {
	sync.Mutex
	claims []*Claim
}

// newClaim is called with ports locked.
func newClaim(d *door) *Claim {
	c := &Claim{Address: d.listener.Addr().(*net.TCPAddr), door: d}
	_, _ = rand.Read(c.ID[:]) // it never fails
	ports.claims = append(ports.claims, c)
	return c
}

// claimFree claims the port of a new listener.
func claimFree(listener net.Listener) *Claim {
	ports.Lock()
	defer ports.Unlock()
	d := &door{listener: listener}
	d.route = d.routeByGroup
	return newClaim(d)
}

// claimShared claims the first of some ports that only formed groups hold, or returns nil. A group that is forming has
// no id that its peers know, so a port can have only one such. The socket must listen on dialled, where peers will come.
func claimShared(ip, dialled net.IP, numbers []int) *Claim {
	ports.Lock()
	defer ports.Unlock()
	for _, number := range numbers {
		for _, c := range ports.claims {
			sameHost := covers(c.door.listener.Addr().(*net.TCPAddr).IP, dialled)
			forming := func(other *Claim) bool { return other.door == c.door && !other.formed }
			if c.Address.Port == number && sameHost && !slices.ContainsFunc(ports.claims, forming) {
				shared := newClaim(c.door)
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

// share makes another claim on the same port, which only hellos with its id reach. It is nil if c is closed.
func (c *Claim) share() *Claim {
	ports.Lock()
	defer ports.Unlock()
	if !slices.Contains(ports.claims, c) {
		return nil
	}
	shared := newClaim(c.door)
	shared.Address, shared.formed = c.Address, true
	return shared
}

// routeByGroup returns the meeting that a hello is for, if there is one. A nil hello goes to any, the forming first.
func (d *door) routeByGroup(hello *wire.Hello) (found *Meeting) {
	ports.Lock()
	defer ports.Unlock()
	for _, c := range ports.claims {
		switch {
		case c.door != d || c.meeting == nil:
		case !c.formed && (hello == nil || hello.Group == wire.GroupID{}), hello != nil && hello.Group == c.ID:
			return c.meeting
		case hello == nil:
			found = c.meeting
		}
	}
	return found
}

func (c *Claim) serve(m *Meeting) {
	ports.Lock()
	defer ports.Unlock()
	c.meeting = m
	c.door.open()
}

func (c *Claim) markFormed() {
	ports.Lock()
	defer ports.Unlock()
	c.formed = true
}

// Descriptors lists the listening socket, unless it is closed.
func (c *Claim) Descriptors() []int { return c.door.descriptors() }

// Close gives the claim up, and frees the port if no other group has one. It is called once. A nil claim is none.
func (c *Claim) Close() {
	if c == nil {
		return
	}
	ports.Lock()
	ports.claims = slices.DeleteFunc(ports.claims, func(other *Claim) bool { return other == c })
	last := !slices.ContainsFunc(ports.claims, func(other *Claim) bool { return other.door == c.door })
	if last {
		c.door.close() // under the lock, so that the port is never both unclaimed and in use
	}
	ports.Unlock()
	if last {
		c.door.tasks.Wait()
	}
}
