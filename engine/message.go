package engine

import (
	"silvic-net/engine/internal/mailbox"
	"silvic-net/engine/internal/wire"
)

// Send sends data to one rank, and returns once data may be reused. Messages with the same two ranks and tag arrive in
// order. A tag is 0 to 2³¹-1. Any goroutine may send or receive at any time, beside the collectives.
func Send[T Element](c *TCPCollective, data []T, dest, tag int) error {
	send := messageOf(data, dest, tag)
	_, err := c.exchange(&send, nil)
	return err
}

// Recv fills data with the next message of a tag from one rank. Its type and length must be the sender's.
func Recv[T Element](c *TCPCollective, data []T, source, tag int) error {
	if source == AnyRank {
		return usage("the source is %d: use RecvAny to receive from any rank", source)
	}
	receive := messageOf(data, source, tag)
	_, err := c.exchange(nil, &receive)
	return err
}

// RecvAny is [Recv] from whichever rank sends first, and returns that rank.
func RecvAny[T Element](c *TCPCollective, data []T, tag int) (source int, err error) {
	receive := messageOf(data, AnyRank, tag)
	return c.exchange(nil, &receive)
}

// SendRecv does both at once, so that a ring of them cannot deadlock.
func SendRecv[T Element](c *TCPCollective, data []T, dest int, out []T, source, tag int) error {
	send, receive := messageOf(data, dest, tag), messageOf(out, source, tag)
	_, err := c.exchange(&send, &receive)
	return err
}

// AnyRank is whichever rank sends first, as the source of a [SendRecv].
const AnyRank = wire.Nobody

func messageOf[T Element](data []T, peer, tag int) mailbox.Message {
	return mailbox.Message{Peer: peer, Tag: tag, DType: dtypeOf[T](), Data: asBytes(data)}
}

func (c *TCPCollective) exchange(send, receive *mailbox.Message) (source int, err error) {
	source, paused, err := c.member.Mailbox.Start(send, receive)
	for paused != nil {
		source, paused, err = paused.Resume()
	}
	return source, c.public(err)
}
