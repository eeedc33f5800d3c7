package engine_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"silvic-net/engine"
)

// Three ranks sum a histogram. Here they are goroutines; in a real job each is a process, and a launcher passes the
// addresses and the token round.
func Example() {
	const world = 3
	listeners, addresses := make([]*engine.Listener, world), make([]string, world)
	for rank := range world {
		listener, err := engine.Bind("127.0.0.1")
		if err != nil {
			log.Fatal(err)
		}
		listeners[rank], addresses[rank] = listener, listener.Address()
	}

	var ranks sync.WaitGroup
	for rank := range world {
		ranks.Go(func() {
			group, err := engine.Connect(context.Background(), listeners[rank], rank, addresses, []byte("secret"), engine.Options{})
			if err != nil {
				log.Fatal(err)
			}
			histogram := []float64{1, float64(rank)}
			if err := group.AllreduceSumF64(histogram); err != nil {
				log.Fatal(err)
			}
			fmt.Println(histogram)
			_ = group.Close()
		})
	}
	ranks.Wait()
	// Output:
	// [3 3]
	// [3 3]
	// [3 3]
}
