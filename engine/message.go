package engine

import (
	"silvic-net/engine/internal/mailbox"
	"silvic-net/engine/internal/reduce"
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

func messageOf[T Element](data []T, peer, tag int) Message {
	return Message{Peer: peer, Tag: tag, DType: dtypeOf[T](), Data: asBytes(data)}
}

func (c *TCPCollective) exchange(send, receive *Message) (source int, err error) {
	progress, err := c.StartMessages(send, receive)
	for progress.Resume != nil {
		progress, err = progress.Resume()
	}
	return progress.Source, err
}

// AnyRank is the [Message.Peer] of a receive from whichever rank sends first.
const AnyRank = wire.Nobody

// Message describes a send or a receive over untyped memory. It is for language bindings.
type Message struct {
	Peer, Tag int
	DType     DType
	Data      []byte
	Shape     []int  // which the two ranks must agree on; nil for a flat buffer
	Layout    uint64 // likewise: it tells Opaque types apart
	// Parts, if set, make a send an object: bytes of any length, one part after another.
	Parts [][]byte
	// Allocate, if set, makes a receive one of an object. It is called once, on any goroutine, and must not use the group.
	Allocate func(size int) ([]byte, error)
}

func (m *Message) copyTo(to *mailbox.Message) *mailbox.Message {
	if m == nil {
		return nil
	}
	to.Peer, to.Tag, to.DType, to.Data, to.Shape = m.Peer, m.Tag, reduce.DType(m.DType), m.Data, m.Shape
	to.Layout, to.Parts, to.Allocate = m.Layout, m.Parts, m.Allocate
	return to
}

// MessageProgress is the state of a send, a receive or both.
type MessageProgress struct {
	Source int // the rank that a finished receive got its message from
	// Resume is nil once they are over. Until then, call it once to go on.
	Resume func() (MessageProgress, error)
}

// StartMessages is to a send, a receive or both what [TCPCollective.Start] is to a collective. Either may be nil.
func (c *TCPCollective) StartMessages(send, receive *Message) (MessageProgress, error) {
	var s, r mailbox.Message
	return c.messageProgress(c.member.Mailbox.Start(send.copyTo(&s), receive.copyTo(&r)))
}

func (c *TCPCollective) messageProgress(source int, paused *mailbox.Exchange, err error) (MessageProgress, error) {
	if paused != nil {
		return MessageProgress{Resume: func() (MessageProgress, error) { return c.messageProgress(paused.Resume()) }}, nil
	}
	return MessageProgress{Source: source}, c.public(err)
}

// SubmitMessages is to a send, a receive or both what [TCPCollective.Submit] is to a collective. Either may be nil.
func (c *TCPCollective) SubmitMessages(send, receive *Message, done func(source int, err error)) error {
	var s, r mailbox.Message
	return c.public(c.member.Mailbox.Submit(send.copyTo(&s), receive.copyTo(&r), func(source int, err error) { done(source, c.public(err)) }))
}

// NoteAwaited says that the caller is waiting for a message that it has submitted. Repeat it a few times a second. It
// lets a timeout on another rank follow the chain of waits through this one, which otherwise counts as busy.
func (c *TCPCollective) NoteAwaited(peer, tag int, sends bool) {
	c.member.Mailbox.NoteAwaited(peer, tag, sends)
}
