// Package schedule turns a call into the transfers that one rank makes for it. It is pure: a schedule is data.
//
// A schedule is a series of rounds, built one at a time so that its size does not grow with the buffer's. Every
// schedule keeps three rules, which the tests check by running it symbolically:
//
//   - Element i of chunk c is the left fold of ranks c, c+1, ..., c-1.
//   - The first frame sent goes to the next rank, and the first received comes from the previous one.
//   - No rank finishes before it has heard, directly or not, from every other.
package schedule

// Buffer names the memory that a span lies in.
type Buffer uint8

// The buffers.
const (
	In  Buffer = iota // the caller's input, which may be the same memory as Out
	Out               // the caller's result
	Scratch
	// Blocks holds blocks of any lengths, in order of arrival. Its spans count blocks.
	Blocks
)

// Limits on what a schedule asks of its runner.
const (
	MaxScratch = 9 << 20
	MaxSlice   = 1 << 20 // bytes in a frame that is sent from In, or folded on arrival
	MaxStaged  = 2 << 20 // bytes of Out that the runner stands in for
)

// Span is a range of bytes in a buffer.
type Span struct {
	Buffer         Buffer
	Offset, Length int
}

// Send sends a span as one frame.
type Send struct {
	Peer  int
	From  Span
	After int // how many of the round's steps must be done first
}

// Action is what a step does with its payload.
type Action uint8

// The actions.
const (
	Copy Action = iota // To = payload
	Fold               // To = With op payload
	// FoldBack is a Fold of a frame in shared memory, which also leaves the result in the frame's place.
	FoldBack
	// Collect copies that result to To, on the rank that sent the frame. The frame is the last that the step waits for.
	Collect
)

// Local is the peer of a step whose payload is its own From span, not a frame.
const Local = -1

// Step takes a payload, and writes a span. If the payload of a Fold is a frame, From gives only its length.
//
// In a call that widens, a span of a Fold that is twice as long as another holds a running fold. The one Fold of each
// element whose To is not such a span is its last.
type Step struct {
	Action         Action
	Peer           int
	From, With, To Span
	After          int // how many of the round's sends must be done before To is written
}

// Round is two queues, each of which runs in order, and side by side with the other.
type Round struct {
	Sends []Send
	Steps []Step

	builder Builder // kept here so that Build allocates nothing
}

// Call is what a schedule depends on.
type Call struct {
	Count  int // elements; for an allgather or a shuffle, of one block for each rank
	Size   int // bytes in an element
	Stride int // bytes that a slice must be a multiple of, if that is more than an element
	Root   int
	// Widens is set if a running fold has elements twice as wide as those of the inputs and the result.
	Widens bool
	// Starts has the first element of each rank's block, and then Count. If it is nil, the blocks are chunks.
	Starts *[]int
	Pairs  *Pairs // of a shuffle whose blocks differ in length
}

// Algorithm appends the transfers of one round of a collective.
type Algorithm func(*Builder)

// Build replaces the contents of r with round number index, and reports whether another round follows.
func (r *Round) Build(algorithm Algorithm, t *Topology, c *Call, index int) (more bool) {
	r.Sends, r.Steps = r.Sends[:0], r.Steps[:0]
	r.builder = Builder{Round: r, Topology: t, Call: c, index: index}
	algorithm(&r.builder)
	return r.builder.more
}
