// Package call lists the collectives, and turns the arguments of one into a plan for the runner. It is pure.
package call

import (
	"fmt"
	"strings"

	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// The collectives. Their numbers travel on the wire, and are those of the public API.
const (
	Allreduce wire.Kind = iota + 1
	AllgatherBytes
	Broadcast
	Barrier
	Allgather
	ReduceScatter
	AllgatherObject
	BroadcastObject
	Reduce
	Gather
	Scatter
	Alltoall
	Alltoallv
	GatherObject
	ScatterObject
	AllreduceMany
	BroadcastMany
	Split
)

// row describes one collective.
type row struct {
	name     string // as in Python
	schedule schedule.Algorithm
	rooted   bool
	reduces  bool
	// in and out give the lengths of a typed call's buffers. A call without them takes no dtype.
	in, out length
	inPlace bool // the two may be the same memory
	counted bool // it takes Counts
	// shuffle marks a call that moves blocks of any lengths between pairs of ranks.
	shuffle schedule.Pattern
	many    bool // it takes Members
	// longBlocks marks a call of blocks of any lengths. It moves the blocks that were too long to follow their prefix.
	longBlocks schedule.Algorithm
}

var table = [...]row{
	Allreduce:       {name: "allreduce", schedule: schedule.Allreduce, reduces: true, in: whole, out: whole, inPlace: true},
	Broadcast:       {name: "broadcast", schedule: schedule.Broadcast, rooted: true, in: whole, out: wholeUnlessRoot, inPlace: true},
	Barrier:         {name: "barrier", schedule: schedule.Barrier},
	Allgather:       {name: "allgather", schedule: schedule.Allgather, in: ownBlock, out: whole, counted: true},
	ReduceScatter:   {name: "reduce_scatter", schedule: schedule.ReduceScatter, reduces: true, in: whole, out: ownBlock, counted: true},
	AllgatherBytes:  {name: "allgather_bytes", schedule: schedule.AllgatherBlocks, longBlocks: schedule.Allgather},
	AllgatherObject: {name: "allgather_object", schedule: schedule.AllgatherBlocks, longBlocks: schedule.Allgather},
	BroadcastObject: {name: "broadcast_object", schedule: schedule.AllgatherBlocks, longBlocks: schedule.Broadcast, rooted: true},
	Reduce:          {name: "reduce", schedule: schedule.Reduce, rooted: true, reduces: true, in: whole, out: wholeOnRoot, inPlace: true},
	Gather:          {name: "gather", schedule: schedule.ToRoot.Shuffle, rooted: true, in: ownBlock, out: wholeOnRoot},
	Scatter:         {name: "scatter", schedule: schedule.FromRoot.Shuffle, rooted: true, in: wholeOnRoot, out: ownBlock},
	Alltoall:        {name: "alltoall", schedule: schedule.AllToAll.Shuffle, in: evenBlocks, out: whole},
	Alltoallv:       {name: "alltoallv", shuffle: schedule.AllToAll},
	GatherObject:    {name: "gather_object", shuffle: schedule.ToRoot, rooted: true},
	ScatterObject:   {name: "scatter_object", shuffle: schedule.FromRoot, rooted: true},
	AllreduceMany:   {name: "allreduce_many", schedule: schedule.Allreduce, reduces: true, many: true},
	BroadcastMany:   {name: "broadcast_many", schedule: schedule.Broadcast, rooted: true, many: true},
	Split:           {name: "split", schedule: schedule.Allgather, in: ownBlock, out: whole},
}

// length says how many elements a buffer has on one rank.
type length uint8

const (
	whole           length = iota + 1 // all those of the call
	wholeUnlessRoot                   // the same, but the root may have none
	ownBlock                          // those of this rank's block
	wholeOnRoot                       // all on the root, and none elsewhere
	evenBlocks                        // all, which are as many for each rank
)

func rowOf(kind wire.Kind) *row {
	if int(kind) >= len(table) || table[kind].name == "" {
		return nil
	}
	return &table[kind]
}

// Kinds yields every collective, with its name.
func Kinds(yield func(wire.Kind, string) bool) {
	for kind, r := range table {
		if r.name != "" && !yield(wire.Kind(kind), r.name) {
			return
		}
	}
}

// HasBlocks reports whether a collective gathers blocks of any lengths.
func HasBlocks(kind wire.Kind) bool {
	r := rowOf(kind)
	return r != nil && r.longBlocks != nil
}

// Format shows a call as its caller wrote it, without its number.
func Format(c wire.Call) string {
	r := rowOf(c.Kind)
	if r == nil {
		return fmt.Sprintf("unknown collective %d", c.Kind)
	}
	var arguments []string
	if r.reduces {
		arguments = append(arguments, c.Op.String())
	}
	switch {
	case r.many:
		arguments = append(arguments, fmt.Sprintf("%d arrays with keys, shapes and dtypes #%08x", c.Count, uint32(c.Digest)))
	case c.Kind == Alltoallv:
		arguments = append(arguments, "rows of "+c.DType.String()+c.Digest.Describe(c.Count))
	case r.in != 0 && c.Kind != Split:
		arguments = append(arguments, c.DType.String()+c.Digest.Describe(c.Count))
	}
	if r.rooted {
		arguments = append(arguments, fmt.Sprintf("root %d", c.Root))
	}
	return fmt.Sprintf("%s(%s)", strings.TrimSuffix(r.name, "_many"), strings.Join(arguments, ", "))
}
