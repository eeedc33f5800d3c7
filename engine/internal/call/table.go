// Package call lists the collectives, and turns the arguments of one into a plan for the runner. It is pure.
package call

import (
	"fmt"
	"strings"

	"silvic-net/engine/internal/schedule"
	"silvic-net/engine/internal/wire"
)

// The collectives. Their numbers travel on the wire.
const (
	Allreduce       wire.Kind = iota + 1 // reduces In into Out, which may be the same memory
	AllgatherBytes                       // gathers a block of any length from each rank
	Broadcast                            // copies the root's In to the others' Out; the root's Out may be empty
	Barrier                              // returns once all ranks have called it
	Allgather                            // fills Out with each rank's In, in rank order
	ReduceScatter                        // reduces In, and gives rank r block r, folded from rank r+1 round to r
	AllgatherObject                      // is AllgatherBytes under another name, so that ranks which mix them up fail
	BroadcastObject                      // is the same again, with the root's block alone
	Reduce                               // is Allreduce with a result on the root alone; the others' Out is ignored
	Gather                               // is the same for Allgather
	Scatter                              // copies block r of the root's In to rank r's Out, whose shape Shape is
	Alltoall                             // copies block r of each rank's In to that rank's block of rank r's Out
	Alltoallv                            // is the same for blocks of any lengths
	GatherObject                         // is Alltoallv with one block from each rank, for the root
	ScatterObject                        // is Alltoallv with blocks from the root alone
	AllreduceMany                        // reduces each of Members in place, to the bits that Allreduce would give it
	BroadcastMany                        // copies the root's Members over the others'
	Split                                // is Allgather of the ranks' colors and keys
	Connect                              // is set-up's Allgather, over the ring's links alone
	Checkpoint                           // is an Allgather within a checkpoint
	Restore                              // is an Allgather within a restore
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
	Connect:         {name: "connect", schedule: schedule.AllgatherInTwoLaps, in: ownBlock, out: whole},
	Split:           {name: "split", schedule: schedule.Allgather, in: ownBlock, out: whole},
	Checkpoint:      {name: "checkpoint", schedule: schedule.Allgather, in: ownBlock, out: whole},
	Restore:         {name: "restore", schedule: schedule.Allgather, in: ownBlock, out: whole},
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
	case r.in != 0 && c.Kind < Split:
		arguments = append(arguments, c.DType.String()+c.Digest.Describe(c.Count))
	}
	if r.rooted {
		arguments = append(arguments, fmt.Sprintf("root %d", c.Root))
	}
	return fmt.Sprintf("%s(%s)", strings.TrimSuffix(r.name, "_many"), strings.Join(arguments, ", "))
}
