// Command project prints the cost model's times for an allreduce, as the tables of docs/performance.md.
package main

import (
	"fmt"

	"silvic-net/engine/internal/schedule"
)

type layout struct{ hosts, ranksEach int }

func table(slowdown int, sizes []int, layouts ...layout) {
	fmt.Printf("\nms for %v bytes, on a network %v times slower than the model's\n", sizes, slowdown)
	network := schedule.Far
	network.Stage, network.Byte = slowdown*network.Stage, slowdown*network.Byte
	for _, l := range layouts {
		labels := make([]int, l.hosts*l.ranksEach)
		for rank := range labels {
			labels[rank] = rank / l.ranksEach
		}
		fmt.Printf("| %d hosts of %d |", l.hosts, l.ranksEach)
		for _, size := range sizes {
			fmt.Printf(" %.3g |", float64(network.Picoseconds(schedule.NewHosts(labels, schedule.Far).AllreduceCost(size)))/1e9)
		}
		fmt.Println()
	}
}

func main() {
	table(100, []int{8, 4 << 10, 64 << 10, 408_000, 2 << 20}, layout{8, 1}, layout{16, 1}, layout{4, 4})
	table(1, []int{8, 408_000, 128 << 20}, layout{16, 1}, layout{128, 1}, layout{1024, 1}, layout{64, 16})
}
