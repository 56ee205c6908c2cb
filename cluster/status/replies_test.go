package status

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/stats"
)

func TestQueriesRunOneAtATimeAndShareTheNext(t *testing.T) {
	var f coalescer[*stats.RegistryCheck]
	var begun []func(*stats.RegistryCheck)
	heard := map[string]int{}
	ask := func() {
		f.ask(func(done func(*stats.RegistryCheck)) { begun = append(begun, done) }, func(p *stats.RegistryCheck) { heard[p.ClusterID]++ })
	}
	for range 100 {
		ask()
	}
	if len(begun) != 1 {
		t.Fatalf("%d tests run at once", len(begun))
	}
	begun[0](&stats.RegistryCheck{ClusterID: "first"})
	begun[1](&stats.RegistryCheck{ClusterID: "second"})
	if len(begun) != 2 || heard["first"] != 1 || heard["second"] != 99 {
		t.Fatalf("%d tests gave %v", len(begun), heard)
	}
	ask()
	if len(begun) != 3 {
		t.Fatal("a later caller got no test")
	}
}
