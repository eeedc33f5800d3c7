package engine

import "silvic-net/engine/internal/call"

// Collective is what a distributed trainer needs of its network. All ranks make the same calls, in the same order,
// with buffers of the same length. After an error, the contents of the buffer are unspecified.
type Collective interface {
	Rank() int
	WorldSize() int
	// AllreduceSumF64 replaces each element by its sum over the ranks.
	AllreduceSumF64(data []float64) error
	// AllreduceSumI64 replaces each element by its sum over the ranks, which wraps on overflow.
	AllreduceSumI64(data []int64) error
	// AllreduceMaxF64 replaces each element by its maximum over the ranks, or by NaN if any rank has one there.
	AllreduceMaxF64(data []float64) error
	// AllgatherBytes collects a block of any length from each rank, and passes them to visit in rank order. A block
	// is valid only until visit returns: peers choose its size, so it lies outside the Go heap, where running out
	// of memory is an error and not a crash.
	AllgatherBytes(block []byte, visit func(rank int, block []byte)) error
}

var _ Collective = (*TCPCollective)(nil)

// AllreduceSumF64 implements [Collective].
func (c *TCPCollective) AllreduceSumF64(data []float64) error { return Allreduce(c, data, Sum) }

// AllreduceSumI64 implements [Collective].
func (c *TCPCollective) AllreduceSumI64(data []int64) error { return Allreduce(c, data, Sum) }

// AllreduceMaxF64 implements [Collective].
func (c *TCPCollective) AllreduceMaxF64(data []float64) error { return Allreduce(c, data, Max) }

// AllgatherBytes implements [Collective].
func (c *TCPCollective) AllgatherBytes(block []byte, visit func(rank int, block []byte)) error {
	var result gathered
	defer result.free()
	if err := c.do(&call.Arguments{Kind: call.AllgatherBytes, In: block, Allocate: result.allocate}); err != nil {
		return err
	}
	for rank := range c.WorldSize() {
		visit(rank, result.block(rank))
	}
	return nil
}

func (c *TCPCollective) do(arguments *call.Arguments) error {
	return c.public(c.member.Queue.Do(arguments))
}
