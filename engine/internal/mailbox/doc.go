// Package mailbox is the work of a rank's messages. It has links and a lane of its own, so collectives pay nothing for it.
//
// A small message goes whole, at once, while its sender has credit with the receiver. Any other is offered first. The
// receiver accepts the offer once a receive matches it, and the pieces then go straight into that receive's buffer. So
// every frame can be read as soon as it comes, and a message that is not yet wanted never blocks a link.
//
// A receiver also accepts small offers into its own memory while it has room, since credit takes time to come back.
//
// Nothing here waits, or decides why a message failed. The mailbox reports what it sees to the watch, and a message
// fails only when a notice comes back.
package mailbox
