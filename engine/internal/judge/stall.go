package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// SameCallsHint ends the notice of a rank that closes its group. It is dropped where a message misses that rank.
const SameCallsHint = "; all ranks must make the same calls"

// evidence is what a rank knows of a wait that has gone on too long. The notices that come of it spare no turn, since a
// rank that is stuck in the one before would otherwise wait on.
type evidence struct {
	*wire.Tally
	waited time.Duration
	roster Roster
	left   func(rank int) (wire.Notice, bool)
	waits  map[int]wire.Wait // by rank
}

func (m *Machine) evidence(tally *wire.Tally, waited time.Duration) *evidence {
	e := &evidence{tally, waited, m.config.Roster, m.Left, map[int]wire.Wait{}}
	for _, wait := range tally.Waits {
		if wait.Age >= waited/4 { // or else its rank is getting on, and is held up by nobody
			e.waits[int(wait.Rank)] = wait
		}
	}
	return e
}

func (e *evidence) blameSilence() wire.Notice {
	return wire.Notice{Cause: wire.PeerLost, Culprit: int(e.Silent), Departure: wire.Died, Text: fmt.Sprintf(
		"%s does not answer after %s without progress: %s", e.roster.Name(int(e.Silent)), seconds(e.waited), silenceHint)}
}

// blameStall follows the chain of waits from one rank, to a rank that runs its own code or round a cycle. Its verdict is
// certain if no further wait could change it.
func (e *evidence) blameStall(rank int, subject Subject) (notice wire.Notice, certain bool) {
	if e.Silent != wire.Nobody {
		return e.blameSilence(), true
	}
	var chain []string
	for visited := (wire.Ranks{}); !visited.Has(rank); subject = Message {
		visited.Add(rank)
		if notice, left := e.left(rank); left {
			return missed(notice, joinChain(chain)), true
		}
		wait, waits := e.waits[rank]
		party := e.partyOf(rank)
		late, lateParty := e.lateFor(party)
		switch {
		case !e.Counted.Has(rank):
			return e.timeout(wire.Nobody, "no progress for "+seconds(e.waited), chain), false
		case waits && subject == Message:
			chain = append(chain, failure.DescribeWait(wait))
			if other, found := e.waits[int(wait.Peer)]; found && other.Sends != wait.Sends && other.Tag == wait.Tag && other.Peer == wait.Rank {
				return e.blameLink(rank, int(wait.Peer), chain), false
			}
			if rank = int(wait.Peer); rank == wire.Nobody {
				return e.blameAnyRank(chain)
			}
		// Ranks that are going through collectives at a good pace are counted at different turns, and none is late.
		case len(chain) > 0 && (!party.Inside || len(late) == 0 || lateParty.Idle < e.waited/4):
			return e.timeout(rank, fmt.Sprintf("%s is alive but has not made the matching call in %s",
				e.roster.Name(rank), seconds(e.waited)), chain), true
		case len(late) == 0:
			return e.blameInside(), false
		default:
			if busy := slices.DeleteFunc(slices.Clone(late), e.waitsForMessage); len(busy) > 0 {
				return e.timeout(busy[0], e.describeLate(busy, lateParty)+"; the others wait in "+call.Format(party.Call), chain), true
			}
			chain = append(chain, fmt.Sprintf("rank %d waits in call %d for rank %d", rank, party.Call.Number, late[0]))
			rank = late[0]
		}
	}
	return deadlock(chain), true
}

func (e *evidence) waitsForMessage(rank int) bool {
	_, waits := e.waits[rank]
	return waits
}

func (e *evidence) partyOf(rank int) wire.Party {
	if i := slices.IndexFunc(e.Parties, func(p wire.Party) bool { return p.Ranks.Has(rank) }); i >= 0 {
		return e.Parties[i]
	}
	return wire.Party{}
}

// lateFor returns the ranks that have yet to start the call of a party, and their own party.
func (e *evidence) lateFor(party wire.Party) ([]int, wire.Party) {
	for _, other := range e.Parties {
		if other.Turn < party.Turn && !other.Inside {
			return slices.Collect(other.Ranks.All), other
		}
	}
	return nil, wire.Party{}
}

// blameAnyRank ends a chain at a receive from any rank. It names one only if no other could have sent.
func (e *evidence) blameAnyRank(chain []string) (notice wire.Notice, certain bool) {
	var busy []int
	for rank := range e.roster {
		if _, left := e.left(rank); !left && !e.waitsForMessage(rank) && !e.partyOf(rank).Inside {
			busy = append(busy, rank)
		}
	}
	switch {
	case len(busy) == 0:
		return deadlock(append(chain, "every other rank is waiting too, or has closed its group")), true
	case len(busy) == 1 && e.Counted.Has(busy[0]):
		return e.timeout(busy[0], e.roster.Name(busy[0])+" is alive but has not sent, and no other rank is free to", chain), true
	default:
		return e.timeout(wire.Nobody, fmt.Sprintf("nothing has come in %s from %s", seconds(e.waited), e.roster.List(busy)), chain), true
	}
}

// blameInside explains a collective that all ranks have started.
func (e *evidence) blameInside() wire.Notice {
	switch stuck := e.Stuck; {
	case stuck.Rank == wire.Nobody || len(slices.Collect(e.Counted.All)) < len(e.roster):
		return e.timeout(wire.Nobody, "no progress for "+seconds(e.waited), nil)
	case stuck.Awaits == wire.Nobody:
		return e.timeout(int(stuck.Rank), fmt.Sprintf("%s is inside call %d, but has not moved it on for %s; another thread or "+
			"a signal handler may be holding it up", e.roster.Name(int(stuck.Rank)), stuck.Number, seconds(e.waited)), nil)
	default:
		return e.blameLink(int(stuck.Rank), int(stuck.Awaits), nil)
	}
}

func (e *evidence) blameLink(rank, peer int, chain []string) wire.Notice {
	return e.timeout(wire.Nobody, fmt.Sprintf("no data has moved for %s between rank %d and %s, though both are alive; check "+
		"the network between them, and its MTU", seconds(e.waited), rank, e.roster.Name(peer)), chain)
}

func (e *evidence) timeout(culprit int, text string, chain []string) wire.Notice {
	if len(chain) > 0 {
		text += "; " + joinChain(chain)
	}
	return wire.Notice{Cause: wire.Timeout, Culprit: culprit, Text: text}
}

func deadlock(chain []string) wire.Notice {
	return wire.Notice{Cause: wire.Timeout, Culprit: wire.Nobody, Text: "deadlock: " + joinChain(chain)}
}

// missed turns the notice of a rank's departure into a fault, since another rank still waits for it.
func missed(notice wire.Notice, wait string) wire.Notice {
	if notice.Turn = 0; notice.Departure == wire.Left {
		notice.Departure, notice.Text = wire.Stayed, strings.TrimSuffix(notice.Text, SameCallsHint)+"; "+wait
	}
	return notice
}

// joinChain leaves out the middle of a long chain.
func joinChain(chain []string) string {
	const ends = 8
	if n := len(chain); n > 2*ends+1 {
		chain = slices.Concat(chain[:ends], []string{fmt.Sprintf("%d more ranks wait in turn", n-2*ends)}, chain[n-ends:])
	}
	return strings.Join(chain, "; ")
}

func (e *evidence) describeLate(ranks []int, party wire.Party) string {
	last := fmt.Sprintf("finished call %d", party.Call.Number)
	if party.Call.Number == 0 {
		last = "has made no call since it joined"
	}
	text := fmt.Sprintf("%s is alive but has not started call %d; it %s %s ago",
		e.roster.Name(ranks[0]), party.Call.Number+1, last, seconds(party.Idle))
	if len(ranks) > 1 {
		text += "; also late: " + e.roster.List(ranks[1:])
	}
	return text
}
