package execute

import (
	"errors"

	"silvic-net/engine/internal/failure"
	"silvic-net/engine/internal/frame"
	"silvic-net/engine/internal/judge"
	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/schedule"
)

// transfer tries the next send and the next step, and reports whether either moved.
func (r *Runner) transfer() bool {
	r.sending, r.receiving = blockage{}, blockage{}
	moved := !r.halted && r.sent < len(r.round.Sends) && r.send(&r.round.Sends[r.sent])
	if !r.halted && r.stepped < len(r.round.Steps) && r.step(&r.round.Steps[r.stepped]) {
		moved = true
	}
	return moved && !r.halted
}

func (r *Runner) bytes(s schedule.Span) []byte {
	return r.buffers[s.Buffer][s.Offset : s.Offset+s.Length]
}

// payload returns the bytes of a span that is to be sent.
func (r *Runner) payload(s schedule.Span) []byte {
	switch {
	case s.Buffer == schedule.Blocks:
		return r.blocks.run(s.Offset, s.Length)
	case s.Buffer != schedule.In || r.plan.Parts == nil:
		return r.bytes(s)
	}
	if inOnePart, ok := parts(r.plan.Parts).view(s.Offset, s.Length); ok {
		return inOnePart
	}
	joined := r.memory.joined[:s.Length]
	if !r.writer.Started() {
		parts(r.plan.Parts).read(joined, s.Offset)
	}
	return joined
}

func (r *Runner) send(s *schedule.Send) bool {
	if s.After > r.stepped {
		return false
	}
	out := r.links.To(s.Peer)
	if out == nil {
		r.awaitLink(s.Peer, &r.sending)
		return false
	}
	payload := r.payload(s.From)
	n, done, err := r.writer.Write(out, payload)
	if done {
		if lender, ok := out.(link.Lender); ok {
			r.frameEnds[r.sent%schedule.MaxUncollected] = lender.Written()
		}
		r.sent++
		r.totals.BytesSent += uint64(len(payload))
	}
	return r.moved(s.Peer, out, n, err, &r.sending)
}

var errNeverLinked = errors.New("it left before their link was made")

// awaitLink waits for a link that is not up yet. A peer that is gone will not make it, and has no socket to show that.
func (r *Runner) awaitLink(peer int, blocked *blockage) {
	*blocked = blockage{blocked: true, peer: peer}
	// The link is looked for again, since it may have come just before the notice.
	if r.watch.Names(peer) && (blocked == &r.sending || r.links.From(peer) == nil) {
		r.report(peer, errNeverLinked)
	}
}

// moved accounts for an attempt to move bytes, and reports whether it succeeded.
func (r *Runner) moved(peer int, l link.Link, n int, err error, blocked *blockage) bool {
	if err != nil {
		r.report(peer, err)
		return false
	}
	if r.handled += n; n == 0 {
		*blocked = blockage{true, l, peer}
	}
	return n > 0
}

func (r *Runner) received(peer, n int, err error) bool {
	return r.moved(peer, r.links.In[peer], n, err, &r.receiving)
}

// report tells the watch what went wrong with a peer's link or frame.
func (r *Runner) report(peer int, err error) {
	r.halted = true
	switch e := err.(type) {
	case *frame.OtherCallError:
		r.watch.Diverged(peer, e.Call)
	case link.DamagedError:
		r.halt(failure.Damaged(peer, r.topology.Rank, e))
	case frame.MalformedError:
		r.halt(failure.MalformedInCall(peer, r.topology.Rank, e, r.plan.Description))
	default:
		r.watch.Broken(judge.Collective, peer, err)
	}
}

func (r *Runner) step(s *schedule.Step) bool {
	ready := s.After <= r.sent
	var moved, done bool
	switch {
	case s.Peer != schedule.Local && r.links.From(s.Peer) == nil:
		r.awaitLink(s.Peer, &r.receiving)
	case s.Action == schedule.Fold && s.Peer != schedule.Local:
		moved, done = r.receiveAndFold(s, ready)
	case !ready:
	case s.Action == schedule.FoldBack:
		moved, done = r.foldInPlace(s, r.links.In[s.Peer].(link.Lender), r.plan.Sizes.Size)
	case s.Action == schedule.Collect:
		done = r.collect(s)
	case s.Peer == schedule.Local:
		r.stepLocally(s)
		done = true
	case s.To.Buffer == schedule.Blocks:
		moved, done = r.receiveBlocks(s)
	default:
		moved, done = r.receive(s.Peer, r.bytes(s.To))
	}
	if done && s.Peer != schedule.Local && s.Action != schedule.Collect {
		r.totals.BytesReceived += r.reader.Length()
		r.reader.Next()
	}
	if done {
		r.stepped, r.steps = r.stepped+1, r.steps+1
	}
	return moved || done
}

func (r *Runner) stepLocally(s *schedule.Step) {
	switch r.handled += s.To.Length; {
	case s.Action == schedule.Fold:
		r.plan.Kernel.Apply(r.bytes(s.To), r.bytes(s.With), r.bytes(s.From))
	case s.To.Buffer == schedule.Blocks:
		r.blocks.addOwn(r.topology.Rank, r.plan.Parts)
	case s.From.Buffer == schedule.In && r.plan.Parts != nil:
		parts(r.plan.Parts).read(r.bytes(s.To), s.From.Offset)
	default:
		copy(r.bytes(s.To), r.bytes(s.From))
	}
}

// receive takes in more of a frame that fills the payload.
func (r *Runner) receive(peer int, payload []byte) (moved, done bool) {
	if !r.reader.Done() {
		n, err := r.reader.Read(r.links.In[peer], payload)
		moved = r.received(peer, n, err)
	}
	return moved, !r.halted && r.reader.Done()
}

// receiveBlocks takes in a frame of blocks, whose length only its header tells.
func (r *Runner) receiveBlocks(s *schedule.Step) (moved, done bool) {
	if !r.reader.HasHeader() {
		n, err := r.reader.ReadHeader(r.links.In[s.Peer], frame.AnyLength)
		return r.received(s.Peer, n, err), false
	}
	if s.To.Offset == 0 { // these are all the blocks, this rank's own among them
		r.blocks.forget()
	}
	room, err := r.blocks.room(r.reader.Length(), s.To.Length)
	if err == nil {
		if moved, done = r.receive(s.Peer, room); done {
			err = r.blocks.add(room, s.To.Length)
		}
	}
	if err != nil {
		r.report(s.Peer, err)
	}
	return moved, done && err == nil
}
