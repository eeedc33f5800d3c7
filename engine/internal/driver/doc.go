// Package driver makes a group's work progress. It is the one place that waits, pauses, times out and completes.
//
// There are two kinds of [Work]: collectives, in package execute, and messages, in package mailbox. Work only moves
// frames, and never blocks. Each kind runs in a [Lane] with its own lock and links, so neither holds the other up.
//
// # Who drives
//
// One thread at a time drives a lane: it advances the work, spins, and then sleeps in poll. A blocking caller drives by
// itself, since to wake another thread costs as much as a small call. It pauses now and then, so that Python can run
// its signal handlers. The lane's goroutine drives whatever no caller does: async operations, and a paused one whose
// caller is slow to come back. So no operation needs the GIL to make progress.
//
// # Failures
//
// Nothing here decides why an operation failed. A lane reports a long wait to the watch, and the work reports what
// else it sees. Once a notice dooms an operation, the driver stops both lanes and fails all that is left.
package driver
