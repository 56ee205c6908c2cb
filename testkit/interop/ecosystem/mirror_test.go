//go:build long

package ecosystem

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestMirrorMakerMovesFromKafka(t *testing.T) {
	migrate(t, rig.StartKafka(t, rig.KafkaConfig{}), startTroupe(t))
}

func TestMirrorMakerMovesBackToKafka(t *testing.T) {
	migrate(t, startTroupe(t), rig.StartKafka(t, rig.KafkaConfig{}))
}

// mirrorProperties gives the file in docs/migrating.md, so that the page is what is tested.
func mirrorProperties(t *testing.T, from, to *rig.Cluster) string {
	page, err := os.ReadFile("../../../docs/migrating.md")
	rig.Check(t, err)
	_, properties, _ := strings.Cut(string(page), "```properties\n")
	properties, _, _ = strings.Cut(properties, "```")
	properties = strings.NewReplacer("OLD_BROKERS", from.Bootstrap(), "NEW_BROKERS", to.Bootstrap(), "REPLICAS", fmt.Sprint(len(to.Brokers))).Replace(properties)
	return writeFile(t, "mirror.properties", properties+"plugin.discovery = service_load\n")
}

// migrate follows the steps of that page.
func migrate(t *testing.T, from, to *rig.Cluster) {
	const before, during, after = 3000, 6000, 9000
	from.CreateTopic("orders", 3, int16(len(from.Brokers)), "retention.ms=86400000")
	// Markers and aborted records make the offsets differ between the clusters.
	write := func(c *rig.Cluster, first, end int) {
		client := connect(t, c, kgo.TransactionalID("shop"), kgo.DefaultProduceTopic("orders"))
		defer client.Close()
		for values := range slices.Chunk(numbered(first, end), 500) {
			transact(t, client, []string{"aborted"}, kgo.TryAbort)
			transact(t, client, values, kgo.TryCommit)
		}
	}
	seen, reads := map[string]bool{}, 0
	consume := func(c *rig.Cluster, end int) {
		client := connect(t, c, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
			// Without a committed offset it would skip all that is there.
			kgo.ConsumeResetOffset(resetOffset(c == from)))
		defer client.Close()
		pollUntil(t, client, fmt.Sprint(end, " orders"), func(r *kgo.Record) { seen[string(r.Value)], reads = true, reads+1 }, func() bool { return len(seen) >= end })
		rig.Check(t, client.CommitUncommittedOffsets(t.Context()))
	}
	write(from, 0, before/2)
	consume(from, before/2)

	mirror := rig.NewProcess(t, "MirrorMaker", rig.Java(rig.MirrorClassPath(t), "org.apache.kafka.connect.mirror.MirrorMaker", mirrorProperties(t, from, to))...)
	mirror.Launch()
	write(from, before/2, before)
	consume(from, before)
	write(from, before, during)

	operator := kadm.NewClient(connect(t, to))
	mirror.Await("the records and the group's offsets to be copied", func() error {
		ends, err := operator.ListEndOffsets(t.Context(), "orders")
		if err != nil {
			return err
		}
		offsets, err := operator.FetchOffsets(t.Context(), "billing")
		var copied, passed int64
		ends.Each(func(o kadm.ListedOffset) { copied += o.Offset })
		offsets.Each(func(o kadm.OffsetResponse) { passed += o.At })
		if err == nil && (copied < during || len(offsets["orders"]) < 3 || passed == 0) {
			err = fmt.Errorf("%d records are there, and the group is past %d in %d partitions", copied, passed, len(offsets["orders"]))
		}
		return err
	})
	_ = mirror.Stop() // A JVM reports the signal in its exit status.

	write(to, during, after)
	consume(to, after)
	wantEqual(t, "the orders read", slices.Sorted(maps.Keys(seen)), numbered(0, after))
	t.Logf("the consumer read %d of %d orders twice", reads-after, after)
	if reads-after >= before {
		t.Error("the consumer started again from the beginning")
	}
	configs, err := operator.DescribeTopicConfigs(t.Context(), "orders")
	rig.Check(t, err)
	if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "86400000" }) {
		t.Error("the topic's retention was not copied")
	}
}

func resetOffset(atStart bool) kgo.Offset {
	if atStart {
		return kgo.NewOffset().AtStart()
	}
	return kgo.NewOffset().AtEnd()
}

func transact(t *testing.T, client *kgo.Client, values []string, end kgo.TransactionEndTry) {
	rig.Check(t, client.BeginTransaction())
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, kgo.KeyStringRecord(value, value))
	}
	rig.Check(t, client.ProduceSync(t.Context(), records...).FirstErr())
	rig.Check(t, client.EndTransaction(t.Context(), end))
}
