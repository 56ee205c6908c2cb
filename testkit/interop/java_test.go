//go:build integration

package interop

import (
	"fmt"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// orders gives the lines that Orders.java prints for the orders from first to
// end-1: partition, offset, key, value and the interceptor's header.
func orders(first, end int) []string {
	var lines []string
	for n := first; n < end; n++ {
		lines = append(lines, fmt.Sprintf("%d %d key-%d order-%d stamp-key-%d", n%3, n/3, n, n, n))
	}
	return lines
}

func TestJavaApplicationAcrossARestart(t *testing.T) {
	t.Parallel()
	_, b := startBroker(t)

	out := rig.Output(t, "", javaProgram(t, "Orders", b.Addr, "begin")...)
	wantLines(t, "describing a missing topic", linesOf(out, "missing "), []string{"UnknownTopicOrPartitionException"})
	wantLines(t, "partitions", linesOf(out, "partitions "), []string{"3"})
	wantLines(t, "acknowledgements that the interceptor saw", linesOf(out, "acknowledged "), []string{"300"})
	wantInAnyOrder(t, "the first read", linesOf(out, "read first "), orders(0, 300))

	stopCleanly(t, b)
	b.Start()

	out = rig.Output(t, "", javaProgram(t, "Orders", b.Addr, "resume")...)
	wantInAnyOrder(t, "the read after the restart", linesOf(out, "read resumed "), orders(300, 450))
	left, right := linesOf(out, "read left "), linesOf(out, "read right ")
	wantInAnyOrder(t, "what two members read", slices.Concat(left, right), orders(450, 750))
	if min(len(left), len(right)) != 100 {
		t.Errorf("the members read %d and %d records, want 100 and 200", len(left), len(right))
	}
	wantInAnyOrder(t, "what a second group read", linesOf(out, "read audit "), orders(0, 750))
}
