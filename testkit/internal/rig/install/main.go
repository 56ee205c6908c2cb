// Command install fills the rig's cache with what the integration tests need.
// They would do it themselves; this lets the downloads overlap other work.
//
// This package is the broker's own and may change in any release.
package main

import (
	"fmt"
	"os"
	"sync"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func main() {
	err := rig.Run(func(t rig.T) {
		var wg sync.WaitGroup
		wg.Go(func() { rig.KafkaClassPath(t) })
		wg.Go(func() { rig.ConsulPath(t) })
		wg.Go(func() { rig.KcatPath(t) })
		wg.Go(func() { rig.DebianProgram(t, "strace", "strace") })
		wg.Go(func() { rig.ChromiumPath(t) })
		wg.Go(func() { rig.ReleaseSource(t) })
		wg.Wait()
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "install:", err)
		os.Exit(1)
	}
}
