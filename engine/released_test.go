package engine_test

// This file holds the declarations of release 0.1.0. It stops compiling if one of them is removed or changed.

import (
	"context"
	"log/slog"
	"time"

	"silvic-net/engine"
)

// collective has the released methods of engine.Collective.
type collective interface {
	Rank() int
	WorldSize() int
	AllreduceSumF64(data []float64) error
	AllreduceSumI64(data []int64) error
	AllreduceMaxF64(data []float64) error
	AllgatherBytes(block []byte, visit func(rank int, block []byte)) error
}

// Programs implement Collective themselves, so it may neither gain a method nor lose one.
var (
	_ engine.Collective = collective(nil)
	_ collective        = engine.Collective(nil)
)

var _ interface {
	collective
	Abort(reason string)
	Close() error
	Descriptors() []int
	Resume(out []byte) (engine.Progress, error)
	SetTimeout(timeout time.Duration) error
	Skip() error
	Start(call *engine.Call) (engine.Progress, error)
	Stats() engine.Stats
	Timeout() time.Duration
} = (*engine.TCPCollective)(nil)

var _ interface {
	Address() string
	Close() error
	Descriptors() []int
} = (*engine.Listener)(nil)

var (
	_ error                                   = (*engine.Error)(nil)
	_ interface{ Reduces(engine.DType) bool } = engine.Op(0)
)

var (
	_ func(string, ...int) (*engine.Listener, error)         = engine.Bind
	_ func(string, string, ...int) (*engine.Listener, error) = engine.BindAdvertised

	_ func(context.Context, *engine.Listener, int, []string, []byte, engine.Options) (*engine.TCPCollective, error) = engine.Connect
)

func allreduce[T engine.Number]() func(*engine.TCPCollective, []T, engine.Op) error {
	return engine.Allreduce[T]
}

var _, _, _, _ = allreduce[float32], allreduce[float64], allreduce[int32], allreduce[int64]

func zero[T any]() (value T) { return value }

// The fields of each struct. Programs may also compare an Options or a Progress.
var (
	_ = engine.Call{
		Kind:   zero[engine.Kind](),
		Op:     zero[engine.Op](),
		DType:  zero[engine.DType](),
		In:     zero[[]byte](),
		Out:    zero[[]byte](),
		Shape:  zero[[]int](),
		Layout: zero[uint64](),
		Root:   zero[int](),
		Counts: zero[[]int](),
		Fold:   zero[func(sum, addend []byte)](),
		Stride: zero[int](),
	}
	_ = engine.Error{
		Cause: zero[engine.Cause](),
		Rank:  zero[int](),
		Peer:  zero[int](),
		Call:  zero[uint64](),
	}
	_ = engine.Options{
		Timeout:          zero[time.Duration](),
		ConnectTimeout:   zero[time.Duration](),
		HeartbeatTimeout: zero[time.Duration](),
		MaxGatherBytes:   zero[int64](),
		TCPOnly:          zero[bool](),
		RingOnly:         zero[bool](),
		Logger:           zero[*slog.Logger](),
	}
	_ = engine.Progress{
		Done: zero[bool](),
		Need: zero[int](),
	}
	_ = engine.Stats{
		Calls:         zero[uint64](),
		BytesSent:     zero[uint64](),
		BytesReceived: zero[uint64](),
		InCalls:       zero[time.Duration](),
		Waiting:       zero[time.Duration](),
		Transports:    zero[map[int]string](),
	}

	_ map[engine.Options]engine.Progress
	_ map[engine.Progress]engine.Options
)

// is takes a constant of type T. Its second argument indexes an array of one element by the constant less its released
// value, which is out of range unless the two are equal.
func is[T ~uint8](T, bool) bool { return true }

var (
	_ = is[engine.Op](engine.Sum, [1]bool{}[engine.Sum-1])
	_ = is[engine.Op](engine.Max, [1]bool{}[engine.Max-2])
	_ = is[engine.Op](engine.Min, [1]bool{}[engine.Min-3])
	_ = is[engine.Op](engine.Prod, [1]bool{}[engine.Prod-4])
	_ = is[engine.Op](engine.Mean, [1]bool{}[engine.Mean-5])

	_ = is[engine.DType](engine.Opaque, [1]bool{}[engine.Opaque-0])
	_ = is[engine.DType](engine.Float32, [1]bool{}[engine.Float32-1])
	_ = is[engine.DType](engine.Float64, [1]bool{}[engine.Float64-2])
	_ = is[engine.DType](engine.Int32, [1]bool{}[engine.Int32-3])
	_ = is[engine.DType](engine.Int64, [1]bool{}[engine.Int64-4])
	_ = is[engine.DType](engine.Int8, [1]bool{}[engine.Int8-5])
	_ = is[engine.DType](engine.Int16, [1]bool{}[engine.Int16-6])
	_ = is[engine.DType](engine.Uint8, [1]bool{}[engine.Uint8-7])
	_ = is[engine.DType](engine.Uint16, [1]bool{}[engine.Uint16-8])
	_ = is[engine.DType](engine.Uint32, [1]bool{}[engine.Uint32-9])
	_ = is[engine.DType](engine.Uint64, [1]bool{}[engine.Uint64-10])
	_ = is[engine.DType](engine.Float16, [1]bool{}[engine.Float16-11])
	_ = is[engine.DType](engine.BFloat16, [1]bool{}[engine.BFloat16-12])
	_ = is[engine.DType](engine.Bool, [1]bool{}[engine.Bool-13])

	_ = is[engine.Kind](engine.KindAllreduce, [1]bool{}[engine.KindAllreduce-1])
	_ = is[engine.Kind](engine.KindAllgatherBytes, [1]bool{}[engine.KindAllgatherBytes-2])
	_ = is[engine.Kind](engine.KindBroadcast, [1]bool{}[engine.KindBroadcast-3])
	_ = is[engine.Kind](engine.KindBarrier, [1]bool{}[engine.KindBarrier-4])
	_ = is[engine.Kind](engine.KindAllgather, [1]bool{}[engine.KindAllgather-5])
	_ = is[engine.Kind](engine.KindReduceScatter, [1]bool{}[engine.KindReduceScatter-6])
	_ = is[engine.Kind](engine.KindAllgatherObject, [1]bool{}[engine.KindAllgatherObject-7])
	_ = is[engine.Kind](engine.KindBroadcastObject, [1]bool{}[engine.KindBroadcastObject-8])

	_ = is[engine.Cause](engine.Usage, [1]bool{}[engine.Usage-0])
	_ = is[engine.Cause](engine.Failure, [1]bool{}[engine.Failure-1])
	_ = is[engine.Cause](engine.Rendezvous, [1]bool{}[engine.Rendezvous-2])
	_ = is[engine.Cause](engine.PeerLost, [1]bool{}[engine.PeerLost-3])
	_ = is[engine.Cause](engine.Mismatch, [1]bool{}[engine.Mismatch-4])
	_ = is[engine.Cause](engine.Timeout, [1]bool{}[engine.Timeout-5])
	_ = is[engine.Cause](engine.Aborted, [1]bool{}[engine.Aborted-6])
)
