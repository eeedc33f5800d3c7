// Package execute is the work of a group's collectives. They run one at a time, in the order in which they were made.
//
// The [Queue] numbers each call, and is what the driver advances. The [Runner] takes the first call's schedule through
// its rounds, and moves its frames.
//
// Nothing here waits, or decides why a call failed. The runner reports what it sees to the watch, and a call fails only
// when a notice comes back.
package execute
