package bridge

// #include "request.h"
import "C"

import "silvic-net/engine"

func (g *group) startMessages(r *C.silvic_request) (status int64) {
	var sent, received engine.Message
	var send, receive *engine.Message
	object := r.spare.address != 0
	if r.sends != 0 {
		send, sent.Peer, sent.Tag, sent.DType = &sent, int(r.dest), int(r.tag), engine.DType(r.dtype)
		if sent.Data, sent.Shape, sent.Layout = view[byte](r.in), view[int](r.shape), uint64(r.layout); object {
			sent.Parts = new(gather).load(r)
		}
	}
	if r.receives != 0 {
		receive, received.Peer, received.Tag, received.DType = &received, int(r.source), int(r.tag), engine.DType(r.out_dtype)
		if received.Data, received.Shape, received.Layout = view[byte](r.out), view[int](r.out_shape), uint64(r.out_layout); object {
			received.Allocate = func(size int) ([]byte, error) { return allocate(r, size) }
		}
	}
	if id := int64(r.id); id != 0 {
		return answer(r, true, g.SubmitMessages(send, receive, func(source int, err error) { g.outcomes.add(outcome{id, source, err}) }))
	}
	progress, err := g.StartMessages(send, receive)
	return answer(r, g.notePause(r, progress), err)
}

// notePause keeps the way on for messages that are not over, and reports whether they are.
func (g *group) notePause(r *C.silvic_request, progress engine.MessageProgress) (done bool) {
	if progress.Resume == nil {
		r.source = C.int64_t(progress.Source)
		return true
	}
	id := lastHandle.Add(1)
	r.paused = C.int64_t(id)
	g.paused.Store(id, progress)
	return false
}

func (g *group) resumeMessages(r *C.silvic_request) (done bool, err error) {
	paused, _ := g.paused.LoadAndDelete(int64(r.paused))
	progress, err := paused.(engine.MessageProgress).Resume()
	return g.notePause(r, progress), err
}

// NoteAwaited says that Python is waiting for the future of a message.
func NoteAwaited(handle, peer, tag int64, sends bool) {
	defer recoverPanic(nil)
	if g, ok := formed(handle); ok {
		g.NoteAwaited(int(peer), int(tag), sends)
	}
}
