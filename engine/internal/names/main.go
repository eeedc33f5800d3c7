// Command names prints the numbers of the collectives, operators, dtypes and causes as JSON, for the build of the
// Python package.
package main

import (
	"encoding/json"
	"log"
	"os"

	"silvic-net/engine/internal/call"
	"silvic-net/engine/internal/reduce"
	"silvic-net/engine/internal/wire"
)

func main() {
	kinds, ops, dtypes, causes := map[string]int{}, map[string]int{}, map[string]int{}, map[string]int{}
	opsOf := map[string][]string{}
	for kind, name := range call.Kinds {
		kinds[name] = int(kind)
	}
	for op := range reduce.Ops {
		ops[op.String()] = int(op)
	}
	for dtype := range reduce.DTypes {
		dtypes[dtype.String()] = int(dtype)
		for op := range reduce.Ops {
			if _, defined := reduce.Lookup(dtype, op); defined {
				opsOf[dtype.String()] = append(opsOf[dtype.String()], op.String())
			}
		}
	}
	for cause, name := range wire.CauseNames {
		causes[name] = cause
	}
	tables := map[string]any{"Kind": kinds, "Cause": causes, "OPS": ops, "DTYPES": dtypes, "OPS_OF": opsOf}
	if err := json.NewEncoder(os.Stdout).Encode(tables); err != nil {
		log.Fatal(err)
	}
}
