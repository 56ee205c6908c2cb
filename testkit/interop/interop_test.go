//go:build integration

package interop

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var againstKafka = flag.Bool("kafka", false, "test Apache Kafka instead of Troupe")

var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// startBroker starts one broker with default settings.
func startBroker(t *testing.T) (*rig.Cluster, *rig.Broker) {
	t.Helper()
	var c *rig.Cluster
	if *againstKafka {
		c = rig.StartKafka(t, rig.KafkaConfig{Settings: []string{"group.initial.rebalance.delay.ms=0"}})
	} else {
		c = rig.StartTroupe(t, rig.TroupeConfig{})
	}
	return c, c.Brokers[0]
}

func stopCleanly(t *testing.T, b *rig.Broker) {
	t.Helper()
	// A JVM reports the signal in its exit status.
	if err := b.Stop(); err != nil && !*againstKafka {
		t.Fatalf("SIGTERM: %v", err)
	}
}

// javaProgram gives the command for a class in testdata.
func javaProgram(t *testing.T, class string, args ...string) []string {
	t.Helper()
	return rig.Java(rig.CompileJava(t, "testdata/Orders.java", "testdata/Codecs.java"), class, args...)
}

func kcat(t *testing.T, b *rig.Broker, args ...string) []string {
	t.Helper()
	return append([]string{rig.KcatPath(t), "-b", b.Addr}, args...)
}

// numbered gives the format applied to each number from first to end-1.
func numbered(format string, first, end int) []string {
	var out []string
	for i := first; i < end; i++ {
		out = append(out, fmt.Sprintf(format, i))
	}
	return out
}

func text(lines []string) string { return strings.Join(lines, "\n") + "\n" }

// linesOf gives the rest of each whole line that starts with the prefix.
func linesOf(output, prefix string) []string {
	var out []string
	for line := range strings.Lines(output) {
		if rest, ok := strings.CutPrefix(line, prefix); ok && strings.HasSuffix(line, "\n") {
			out = append(out, strings.TrimSuffix(rest, "\n"))
		}
	}
	return out
}

func wantLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

func wantInAnyOrder(t *testing.T, what string, got, want []string) {
	t.Helper()
	wantLines(t, what, slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func wantMatch(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Fatalf("nothing matches %q in:\n%s", pattern, output)
		}
	}
}
