// Package mailbox sends and receives a rank's messages. It has links and a lock of its own, so collectives pay nothing
// for it.
//
// # Flow
//
// A small message goes whole, at once, while its sender has credit with the receiver. Any other is offered first. The
// receiver accepts the offer once a receive matches it, and the pieces then go straight into that receive's buffer. So
// every frame can be read as soon as it comes, and a message that is not yet wanted never blocks a link.
//
// A receiver also accepts small offers into its own memory while it has room, since credit takes time to come back.
//
// # Who does the work
//
// Whoever holds the lock may move frames. A blocking caller does so itself until its first pause, unless another caller
// is at it. A goroutine takes over whatever is left, reads ahead while no caller comes, and keeps the deadlines.
//
// Nothing here decides why a message failed. The mailbox reports what it sees to the watch, and ends the group when a
// fault comes back.
package mailbox
