// Package execute runs a group's collectives, one at a time, in the order in which they were submitted.
//
// The [Queue] numbers each request, and decides who runs it: the caller's own thread for a blocking call that finds
// the queue empty, and a goroutine for all others. The [Runner] takes a request's schedule through its rounds, and
// moves its frames. When nothing can move, the waiter spins, sleeps, and keeps the deadlines.
//
// Nothing here decides why a call failed. The runner reports what it sees to the watch, and fails a call only when a
// notice comes back.
package execute
