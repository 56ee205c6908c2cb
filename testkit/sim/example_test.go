package sim_test

import (
	"fmt"
	"io"

	"github.com/troupe-mq/troupe/testkit/sim"
)

func ExampleRun() {
	first, again := sim.Run(42, sim.Options{}), sim.Run(42, sim.Options{Timeline: io.Discard})
	fmt.Println(first.Err, first.Hash == again.Hash)
	// Output: <nil> true
}
