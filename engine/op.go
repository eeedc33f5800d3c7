package engine

import "silvic-net/engine/internal/reduce"

// Op is a reduction operator.
type Op uint8

// The operators. Max and Min propagate NaN, and order -0 below +0.
const (
	Sum    = Op(reduce.Sum)
	Max    = Op(reduce.Max)
	Min    = Op(reduce.Min)
	Prod   = Op(reduce.Prod)
	Mean   = Op(reduce.Mean)   // of floats: the sum, divided once
	BitAnd = Op(reduce.BitAnd) // of integers and bools, like the next two
	BitOr  = Op(reduce.BitOr)
	BitXor = Op(reduce.BitXor)
)
