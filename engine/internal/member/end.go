package member

import (
	"silvic-net/engine/internal/driver"
	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/wire"
)

// Ending is the error of the call that a group failed in, and of all later ones.
type Ending struct {
	Notice wire.Notice
	Number uint64 // of the first call that did not complete, or 0 if a message failed first
}

func (e *Ending) Error() string { return failure.Roster(nil).Sentence(e.Notice.Facts...) }

// end is the driver's End.
func (m *Member) end(failed *driver.Lane) error {
	number, made := m.Queue.Unfinished()
	if failed == m.Driver.Messages {
		m.post(*m.watch.Fault()) // which may have spared the call in progress, and this rank will now not complete it
		failed.Lock()
		if failed.Awaited() || !made {
			number = 0
		}
		failed.Unlock()
	}
	ending := &Ending{m.cause(failed == m.Driver.Collectives), number}
	m.family.leave(m)
	m.noteFailure(ending.Notice)
	m.release()
	return ending
}

// cause picks the notice that ends the group here.
func (m *Member) cause(inCollective bool) wire.Notice {
	if fault := m.watch.Fault(); fault != nil && !inCollective {
		return *fault
	}
	notice, _ := m.watch.Pending()
	if notice.Departure == wire.Left && inCollective && notice.Culprit != m.Rank {
		// This rank goes too, because it missed that one. Whoever awaits a message from here must learn why.
		notice.Departure = wire.Stayed
		m.watch.Post(notice)
	}
	return notice
}

func (m *Member) release() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.released = true
	if m.endpoint != nil {
		m.endpoint.Close()
	}
	m.watch.Close()
	m.noteTransports()
	m.Links.Close()
	m.Mailbox.Links.Close()
}
