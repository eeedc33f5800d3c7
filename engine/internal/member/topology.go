package member

import (
	"crypto/sha256"
	"net"
	"slices"
	"time"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/rendezvous"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// facts is what each rank tells all others at set-up: its group's id, a hash of the host in its own address, and
// how and by what route it reaches the next rank.
type facts [factsSize]byte

const (
	hostAt    = len(wire.GroupID{})
	reachAt   = hostAt + 8
	routeAt   = reachAt + 1
	factsSize = routeAt + 1
)

// The ways to reach the next rank.
const (
	byMemory byte = iota
	byLoopback
	byNearNetwork
	byFarNetwork
)

// nearWithin is the longest round trip of a network on which the CPU is the limit.
const nearWithin = 30 * time.Microsecond

func reach(next link.Link) byte {
	_, shared := next.(link.Lender)
	switch remote := next.Remote(); {
	case shared:
		return byMemory
	case remote == nil:
		return byLoopback
	case 0 < remote.RoundTrip && remote.RoundTrip <= nearWithin && !remote.Tunnelled:
		return byNearNetwork
	default:
		return byFarNetwork
	}
}

func ownFacts(id wire.GroupID, address string, next link.Link, route rendezvous.Route) (f facts) {
	host, _, _ := net.SplitHostPort(address)
	if host == "localhost" || host == "::1" {
		host = "127.0.0.1"
	}
	sum := sha256.Sum256([]byte(host))
	copy(f[:], id[:])
	copy(f[hostAt:reachAt], sum[:])
	f[reachAt], f[routeAt] = reach(next), byte(route)
	return f
}

// ring is what all ranks' facts say. Its lists go by rank.
type ring struct {
	ids       []wire.GroupID
	hosts     []int
	routes    []rendezvous.Route // from the rank before
	network   schedule.Network
	allShared bool
}

// readFacts works out which ranks share a host: those that advertise the same one, or share memory. Every rank
// makes the same guess.
func readFacts(all []byte) ring {
	var ranks []facts
	var ids []wire.GroupID
	var labels []int
	firstOn := map[string]int{}
	for f := range slices.Chunk(all, factsSize) {
		host := string(f[hostAt:reachAt])
		if _, known := firstOn[host]; !known {
			firstOn[host] = len(ranks)
		}
		ranks, ids, labels = append(ranks, facts(f)), append(ids, wire.GroupID(f)), append(labels, firstOn[host])
	}
	links, routes := map[byte]int{}, make([]rendezvous.Route, len(ranks))
	for rank, f := range ranks {
		own, next := labels[rank], labels[(rank+1)%len(ranks)]
		links[f[reachAt]]++
		routes[(rank+1)%len(ranks)] = rendezvous.Route(f[routeAt])
		for other := 0; other < len(labels) && own != next && f[reachAt] == byMemory; other++ {
			if labels[other] == next {
				labels[other] = own
			}
		}
	}
	network := schedule.Far
	if links[byNearNetwork] > links[byFarNetwork] {
		network = schedule.Near
	}
	return ring{ids, labels, routes, network, links[byMemory] == len(ranks)}
}
