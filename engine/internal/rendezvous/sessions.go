package rendezvous

import (
	"sync"

	"silvic-net/engine/internal/seal"
)

// sessionsKept allows for the connections of one pair that are dialled at the same time.
const sessionsKept = 8

// sessions holds the secrets that TLS has agreed with each peer, so that later connections can do without it.
type sessions struct {
	mu     sync.Mutex
	byPeer map[int][]session // oldest first
}

type session struct {
	id     [16]byte
	secret seal.Secret
}

func (s *sessions) add(peer int, secret seal.Secret) {
	id := [16]byte(secret.Derive("id"))
	if s.find(peer, id) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier := s.byPeer[peer]
	s.byPeer[peer] = append(earlier[max(len(earlier)+1-sessionsKept, 0):], session{id, secret})
}

func (s *sessions) find(peer int, id [16]byte) seal.Secret {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range s.byPeer[peer] {
		if known.id == id {
			return known.secret
		}
	}
	return nil
}

func (s *sessions) latest(peer int) (id [16]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kept := s.byPeer[peer]; len(kept) > 0 {
		id = kept[len(kept)-1].id
	}
	return id
}
