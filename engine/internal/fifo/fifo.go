// Package fifo has a queue that reuses its memory.
package fifo

// Queue is first in, first out. Its zero value is empty.
type Queue[T any] struct {
	items []T
	first int
}

// Empty reports whether it has no items.
func (q *Queue[T]) Empty() bool { return q.first == len(q.items) }

// Front is the oldest item, until the next Push or Pop.
func (q *Queue[T]) Front() *T { return &q.items[q.first] }

// Push adds an item.
func (q *Queue[T]) Push(item T) { q.items = append(q.items, item) }

// Pop removes the oldest item.
func (q *Queue[T]) Pop() (item T) {
	item, q.items[q.first] = q.items[q.first], item
	if q.first++; q.Empty() {
		q.items, q.first = q.items[:0], 0
	} else if 2*q.first >= len(q.items) {
		left := copy(q.items, q.items[q.first:])
		clear(q.items[q.first:])
		q.items, q.first = q.items[:left], 0
	}
	return item
}

// All returns the items, oldest first, until the next Push or Pop.
func (q *Queue[T]) All() []T { return q.items[q.first:] }
