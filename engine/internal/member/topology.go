package member

import (
	"crypto/sha256"
	"net"
	"slices"

	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// facts is what each rank tells all others at set-up: its group's id, a hash of the host in its own address, and
// whether it shares memory with the next rank.
type facts [factsSize]byte

const (
	hostAt    = len(wire.GroupID{})
	sharedAt  = hostAt + 8
	factsSize = sharedAt + 1
)

func ownFacts(id wire.GroupID, address string, sharesWithNext bool) (f facts) {
	host, _, _ := net.SplitHostPort(address)
	if host == "localhost" || host == "::1" {
		host = "127.0.0.1"
	}
	sum := sha256.Sum256([]byte(host))
	copy(f[:], id[:])
	copy(f[hostAt:sharedAt], sum[:])
	if sharesWithNext {
		f[sharedAt] = 1
	}
	return f
}

// readFacts works out which ranks share a host: those that advertise the same one, or share memory. A wrong guess
// costs speed alone, and every rank makes the same.
func readFacts(all []byte) (ids []wire.GroupID, hosts *schedule.Hosts, allShared bool) {
	var ranks []facts
	var labels []int
	firstOn := map[string]int{}
	for f := range slices.Chunk(all, factsSize) {
		host := string(f[hostAt:sharedAt])
		if _, known := firstOn[host]; !known {
			firstOn[host] = len(ranks)
		}
		ranks, ids, labels = append(ranks, facts(f)), append(ids, wire.GroupID(f)), append(labels, firstOn[host])
	}
	allShared = true
	for rank, f := range ranks {
		own, next := labels[rank], labels[(rank+1)%len(ranks)]
		allShared = allShared && f[sharedAt] == 1
		for other := 0; other < len(labels) && own != next && f[sharedAt] == 1; other++ {
			if labels[other] == next {
				labels[other] = own
			}
		}
	}
	return ids, schedule.NewHosts(labels), allShared
}
