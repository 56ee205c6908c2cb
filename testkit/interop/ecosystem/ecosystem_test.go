//go:build long

package ecosystem

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// startTroupe starts three brokers with default settings, none of which may panic.
func startTroupe(t *testing.T) *rig.Cluster {
	c := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3})
	t.Cleanup(func() {
		for _, b := range c.Brokers {
			if log := b.Log(); strings.Contains(log, stage.PanicMessage) || strings.Contains(log, kafkaapi.PanicMessage) {
				t.Errorf("broker %d panicked", b.ID)
			}
		}
	})
	return c
}

func connect(t *testing.T, c *rig.Cluster, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.Addrs()...), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond),
	}, options...)...)
	rig.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

// pollUntil gives each record to visit until done says to stop.
func pollUntil(t *testing.T, client *kgo.Client, what string, visit func(*kgo.Record), done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	defer cancel()
	for !done() {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
		fetches.EachError(func(topic string, partition int32, err error) { t.Logf("reading %s-%d: %v", topic, partition, err) })
		fetches.EachRecord(visit)
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rig.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func numbered(first, end int) []string {
	var lines []string
	for i := first; i < end; i++ {
		lines = append(lines, fmt.Sprintf("%06d", i))
	}
	return lines
}

func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}
