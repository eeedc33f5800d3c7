package link

import (
	"errors"
	"net"
	"sync/atomic"

	"silvic-net/engine/internal/fifo"
	"silvic-net/engine/internal/wire"
)

// A sender keeps its latest records. After a reset it sends them again on a new connection, and the receiver skips those
// that it has had. That matters even between calls: a NAT that has forgotten a connection says so only in answer to data.
const (
	maxBacklog     = 2 << 20 // bytes, for one link
	maxRecords     = 64
	maxRankBacklog = 8 << 20
	// stuckAfter is how many retries show that the network is out. TCP's next may then come long after it is back.
	stuckAfter = 4
)

// Budget counts the bytes that all of a rank's senders keep.
type Budget struct{ atomic.Int64 }

type backlog struct {
	records    fifo.Queue[*buffer]
	first, end uint64 // their numbers
	size       int    // of their buffers
	budget     *Budget
	checkedAt  uint64 // end, at the last Check

	generation uint32
	cause      error // of the latest repair
}

func (b *backlog) newRecord(p prefix) *buffer {
	for !b.records.Empty() && (b.end-b.first == maxRecords || b.size+p.size() > maxBacklog || b.budget.Load() > maxRankBacklog) {
		b.dropOldest()
	}
	record := newBuffer(p)
	b.records.Push(record)
	b.end, b.size = b.end+1, b.size+cap(record.bytes)
	b.budget.Add(int64(cap(record.bytes)))
	return record
}

func (b *backlog) dropOldest() {
	record := b.records.Pop()
	b.first, b.size = b.first+1, b.size-cap(record.bytes)
	b.budget.Add(-int64(cap(record.bytes)))
	record.free()
}

var (
	errHungUp = errors.New("it was reset or closed")
	errStuck  = errors.New("nothing that was sent is acknowledged")
)

// Check is called a few times a second. It finds a failure that the link's user will not, being done with the link.
func (s *Sender) Check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records.Empty() || s.up == 0 {
		return
	}
	inFlight, stuck := 0, false
	for _, stream := range s.eachStream {
		if stream.hungUp() {
			s.breakOff(errHungUp)
			return
		}
		if n := unacknowledged(int(stream)); n > 0 {
			inFlight, stuck = inFlight+n, stuck || retries(int(stream)) >= stuckAfter
		}
	}
	if stuck && s.upkeep.Repair != nil && inFlight <= s.backlogBytes() {
		s.breakOff(errStuck)
	}
	for inFlight == 0 && s.carries == 0 && s.checkedAt == s.end && !s.records.Empty() {
		s.dropOldest()
	}
	s.checkedAt = s.end
}

func (s *Sender) backlogBytes() (total int) {
	for _, record := range s.records.All() {
		total += len(record.bytes)
	}
	return total - len(s.unsent)
}

func (s *Sender) breakOff(cause error) {
	if s.closeStreams(); s.upkeep.Repair == nil || s.upkeep.Gone() {
		s.err = cause
	} else {
		s.cause = cause
		s.upkeep.Repair(cause)
	}
}

// NextAttempt places the connection that a repair is about to dial.
func (s *Sender) NextAttempt() wire.Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generation++
	return wire.Stream{Generation: s.generation, Resumes: s.first}
}

// Resume sends the backlog on that connection, which the receiver has accepted, and then takes it into use. It blocks
// meanwhile. The caller still closes the connection.
func (s *Sender) Resume(conn *net.TCPConn) error {
	for _, record := range s.records.All() { // which nothing else touches while no stream is up
		p, _ := readPrefix(record.bytes)
		p.next = 0
		p.put(record.bytes)
		if _, err := conn.Write(record.bytes); err != nil {
			return err
		}
	}
	defer s.upkeep.Wake()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsent, s.grown = nil, false; s.err != nil {
		return nil
	}
	return s.add(0, conn)
}
