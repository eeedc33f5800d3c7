package engine

import (
	"fmt"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// advance tries the next send and the next step, and reports whether either moved.
func (x *executor) advance() bool {
	x.sendBlocked, x.receiveBlocked = false, false
	moved := !x.halted && x.sent < len(x.round.Sends) && x.send(&x.round.Sends[x.sent])
	if !x.halted && x.stepped < len(x.round.Steps) && x.step(&x.round.Steps[x.stepped]) {
		moved = true
	}
	return moved && !x.halted
}

func (x *executor) bytes(s schedule.Span) []byte {
	if s.Buffer == schedule.Blocks {
		return x.buffers[schedule.Out][x.blockEnds[s.Offset]:x.blockEnds[s.Offset+s.Length]]
	}
	return x.buffers[s.Buffer][s.Offset : s.Offset+s.Length]
}

// remainder is what is left of a frame after its first bytes.
func remainder(header *wire.Header, payload []byte, at int) (head, body []byte) {
	return header[min(at, wire.HeaderSize):], payload[max(at-wire.HeaderSize, 0):]
}

func (x *executor) send(s *schedule.Send) bool {
	if s.After > x.stepped {
		return false
	}
	payload := x.bytes(s.From)
	x.sending.SetLength(len(payload))
	n, err := x.out[s.Peer].Move(remainder(&x.sending, payload, x.sendAt))
	if !x.moved(s.Peer, n, err, &x.sendBlocked) {
		return false
	}
	if x.sendAt += n; x.sendAt == wire.HeaderSize+len(payload) {
		x.sent, x.sendAt = x.sent+1, 0
		x.stats.BytesSent += uint64(len(payload))
	}
	return true
}

// moved accounts for an attempt to move bytes.
func (x *executor) moved(peer, n int, err error, blocked *bool) bool {
	if err != nil {
		x.halted = true
		x.watch.Broken(peer, err)
	}
	*blocked = n == 0
	x.handled += n
	return n > 0
}

func (x *executor) step(s *schedule.Step) bool {
	ready := s.After <= x.sent
	var moved, done bool
	switch {
	case s.Action == schedule.Fold && s.Peer != schedule.Local:
		moved, done = x.receiveAndFold(s, ready)
	case !ready:
	case s.To.Buffer == schedule.Blocks:
		moved, done = x.appendBlocks(s)
	case s.Peer != schedule.Local:
		moved, done = x.receive(s.Peer, x.bytes(s.To), s.To.Length)
	case s.Action == schedule.Fold:
		x.kernel.Apply(x.bytes(s.To), x.bytes(s.With), x.bytes(s.From))
		x.handled += s.To.Length
		done = true
	default:
		x.handled += copy(x.bytes(s.To), x.bytes(s.From))
		done = true
	}
	if done {
		x.stats.BytesReceived += uint64(max(x.receiveAt-wire.HeaderSize, 0))
		x.stepped, x.steps, x.receiveAt = x.stepped+1, x.steps+1, 0
	}
	return moved || done
}

// receiveAndFold folds a frame straight out of shared memory if it can, and otherwise by way of the stage. The stage
// also takes in a frame whose destination is still being sent, which two ranks that exchange their buffers would
// otherwise deadlock on.
func (x *executor) receiveAndFold(s *schedule.Step, ready bool) (moved, done bool) {
	if lender, ok := x.in[s.Peer].(link.Lender); ok && !x.staging && x.foldsInPlace() {
		if ready {
			return x.foldInPlace(s, lender)
		}
		if !x.sendBlocked {
			return false, false
		}
	}
	stage := x.memory[:s.To.Length]
	moved, done = x.receive(s.Peer, stage, len(stage))
	if x.staging = x.receiveAt > 0; !done || !ready {
		return moved, false
	}
	x.kernel.Apply(x.bytes(s.To), x.bytes(s.With), stage)
	x.staging = false
	return true, true
}

// foldsInPlace reports whether the end of a queue's memory can never fall inside an element.
func (x *executor) foldsInPlace() bool {
	return x.plan.Stride == 0 || wire.HeaderSize%x.plan.Stride == 0
}

func (x *executor) foldInPlace(s *schedule.Step, lender link.Lender) (moved, done bool) {
	if x.receiveAt < wire.HeaderSize {
		if moved, done = x.receive(s.Peer, nil, s.To.Length); !moved || done || x.halted {
			return moved, done
		}
	}
	at := x.receiveAt - wire.HeaderSize
	view, err := lender.Peek(s.To.Length - at)
	n := len(view)
	if at+n < s.To.Length {
		n &^= max(x.plan.Size, x.plan.Stride) - 1
	}
	if !x.moved(s.Peer, n, err, &x.receiveBlocked) {
		return moved, false
	}
	x.kernel.Apply(x.bytes(s.To)[at:at+n], x.bytes(s.With)[at:], view)
	lender.Discard(n)
	x.receiveAt += n
	return true, at+n == s.To.Length
}

// receive takes in a frame whose length is known, or as much of it as the payload has room for.
func (x *executor) receive(peer int, payload []byte, length int) (moved, done bool) {
	if x.receiveAt < wire.HeaderSize+length {
		hadHeader := x.receiveAt >= wire.HeaderSize
		moved = x.read(peer, payload)
		if !hadHeader && x.receiveAt >= wire.HeaderSize && !x.halted && x.receiving.Length() != uint64(length) {
			x.reject(peer, fmt.Sprintf("a frame of %d bytes where %d were due", x.receiving.Length(), length))
		}
	}
	return moved, !x.halted && x.receiveAt == wire.HeaderSize+length
}

// read takes in more of a frame, and checks its call as soon as the header is whole.
func (x *executor) read(peer int, payload []byte) bool {
	n, err := x.in[peer].Move(remainder(&x.receiving, payload, x.receiveAt))
	if !x.moved(peer, n, err, &x.receiveBlocked) {
		return false
	}
	hadHeader := x.receiveAt >= wire.HeaderSize
	if x.receiveAt += n; !hadHeader && x.receiveAt >= wire.HeaderSize && !x.receiving.SameCall(&x.sending) {
		x.halted = true
		x.watch.Diverged(peer, x.receiving.Call())
	}
	return true
}

// reject ends the group over a frame that no rank in the same call would send.
func (x *executor) reject(peer int, what string) {
	x.halt(wire.Mismatch, peer, fmt.Sprintf("%s sent rank %d %s, in %s; the stream is corrupt",
		x.watch.Roster.Name(peer), x.topology.Rank, what, x.sending.Call()))
}

func (x *executor) halt(cause wire.Cause, culprit int, text string) {
	x.halted = true
	x.watch.Post(wire.Notice{Cause: cause, Culprit: culprit, Turn: x.turn, Text: text})
}
