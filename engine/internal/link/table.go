package link

import "sync"

// Table holds a rank's links of one purpose. Other goroutines add links to it while one uses them.
type Table struct {
	// Out and In are the links, by peer, that the user has asked for and found.
	Out, In []Link

	onAdd func()         // must not use the table
	dial  func(peer int) // starts to make an outgoing link, and returns at once

	mu      sync.Mutex
	all     map[end]Link
	dialled map[int]bool
	closed  bool
}

type end struct {
	peer      int
	direction Direction
}

// NewTable returns an empty table, which calls onAdd for each new link.
func NewTable(world int, onAdd func(), dial func(peer int)) *Table {
	return &Table{
		Out: make([]Link, world), In: make([]Link, world), onAdd: onAdd, dial: dial,
		all: map[end]Link{}, dialled: map[int]bool{},
	}
}

// To returns the link to a peer, or nil if it is not up yet. The first such call has it dialled.
func (t *Table) To(peer int) Link {
	if l := t.Out[peer]; l != nil {
		return l
	}
	return t.find(t.Out, end{peer, Outgoing})
}

// From returns the link from a peer, or nil if the peer has yet to dial it.
func (t *Table) From(peer int) Link {
	if l := t.In[peer]; l != nil {
		return l
	}
	return t.find(t.In, end{peer, Incoming})
}

func (t *Table) find(found []Link, e end) Link {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found[e.peer] = t.all[e]; found[e.peer] == nil && e.direction == Outgoing && !t.dialled[e.peer] {
		t.dialled[e.peer] = true
		t.dial(e.peer)
	}
	return found[e.peer]
}

// Add takes over a link. It closes the link and returns false if the table already has such a one.
func (t *Table) Add(peer int, direction Direction, l Link) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := end{peer, direction}
	if t.closed || t.all[e] != nil {
		l.Close()
		return t.closed
	}
	t.all[e] = l
	t.onAdd()
	return true
}

// All yields each link with its peer, under the table's lock.
func (t *Table) All(yield func(peer int, l Link) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for e, l := range t.all {
		if !t.closed && !yield(e.peer, l) {
			return
		}
	}
}

// Close closes all links, and any that are added later.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.all {
		l.Close()
	}
	t.closed = true
}

// Wake has the table's user look at its links again.
func (t *Table) Wake() { t.onAdd() }

// Get returns a link or nil, to any goroutine.
func (t *Table) Get(peer int, direction Direction) Link {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all[end{peer, direction}]
}
