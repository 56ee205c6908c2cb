package e2e

import (
	"bufio"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var briskRetention = testkit.Setting("log.retention.check.interval.ms", "20")

func segments(t *testing.T, dataDir, partition string) []string {
	return must(filepath.Glob(filepath.Join(dataDir, partition, "*.log")))(t)
}

// awaitStart waits until a partition starts at an offset, in its answers and on disk.
func awaitStart(t *testing.T, c *testkit.Cluster, client *kgo.Client, topic string, want int64) {
	t.Helper()
	rig.Eventually(t, "retention", func() error {
		first, _ := span(t, client, topic, 0)
		files := segments(t, c.Broker(1).DataDir(), topic+"-0")
		if first != want || len(files) > 0 && filepath.Base(files[0]) != fmt.Sprintf("%020d.log", want) {
			return fmt.Errorf("the log starts at %d, want %d, in %v", first, want, files)
		}
		return nil
	})
}

// The values are of a size that puts four batches into a segment.
var (
	quarterSegment = strings.Repeat("x", 900)
	smallSegments  = "internal.segment.bytes=4096"
)

func uncompressed() kgo.Opt { return kgo.ProducerBatchCompression(kgo.NoCompression()) }

func TestRetentionBySize(t *testing.T) {
	c := start(t, 1, briskRetention)
	c.CreateTopic("t", 1, smallSegments, "retention.bytes=8192")
	client := connect(t, c, uncompressed())
	want := numbered(quarterSegment, 40)
	write(t, client, "t", 0, want...)
	// Two segments hold less than retention.bytes, so three stay.
	awaitStart(t, c, client, "t", 28)
	equal(t, "what is left", valuesOf(read(t, c, "t", 0, 12)), want[28:])
	_, err := fetch(c.Addrs()[0], "t", 0, 27)
	wantError(t, "a fetch before the start", err, kerr.OffsetOutOfRange)

	c.Broker(1).Kill()
	c.Broker(1).Restart()
	awaitStart(t, c, client, "t", 28)
}

func TestRetentionByTime(t *testing.T) {
	c := start(t, 1, briskRetention)
	c.CreateTopic("t", 1, smallSegments, "retention.ms=-1")
	client := connect(t, c, uncompressed())
	want := numbered(quarterSegment, 20)
	for i, value := range want {
		record := &kgo.Record{Topic: "t", Value: []byte(value)}
		if i < 10 {
			record.Timestamp = time.Now().Add(-2 * time.Hour)
		}
		rig.Check(t, client.ProduceSync(bounded(t), record).FirstErr())
	}
	// The segment of offsets 8 to 11 holds young records too, and stays whole.
	rig.Check(t, outcome(kadm.NewClient(client).AlterTopicConfigs(bounded(t), set("retention.ms", "3600000"), "t")))
	awaitStart(t, c, client, "t", 8)
	equal(t, "what is left", valuesOf(read(t, c, "t", 0, 12)), want[8:])

	rig.Check(t, outcome(kadm.NewClient(client).AlterTopicConfigs(bounded(t), set("retention.ms", "1"), "t")))
	awaitStart(t, c, client, "t", 20)
	if offset := must(produce(c.Addrs()[0], "t", 0, batchOf("next")))(t); offset != 20 {
		t.Errorf("the emptied log went on at %d", offset)
	}
}

func TestRetentionUnderASlowReader(t *testing.T) {
	c := start(t, 1, briskRetention)
	c.CreateTopic("t", 1, "segment.bytes=16777216")
	client := connect(t, c, uncompressed())
	want := numbered(strings.Repeat("x", 900_000), 20)
	write(t, client, "t", 0, want...)

	// The first segment is far more than the sockets hold, so its send stalls.
	conn := dial(t, c.Addrs()[0])
	rig.Check(t, conn.(*net.TCPConn).SetReadBuffer(128<<10))
	must(conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, fetchRequest("t", 0, 0), 1)))(t)
	slow := bufio.NewReader(conn)
	must(slow.Peek(4))(t)

	rig.Check(t, outcome(kadm.NewClient(client).AlterTopicConfigs(bounded(t), set("retention.bytes", "1"), "t")))
	awaitStart(t, c, client, "t", 18)
	write(t, client, "t", 0, "the partition is not held up")

	response := kmsg.FetchResponse{Version: 12}
	must(wire.ParseResponse(must(wire.ReadFrame(slow, 1<<30))(t).B, &response))(t)
	var got []string
	for rest := response.Topics[0].Partitions[0].RecordBatches; len(rest) > 0; {
		b, after, err := batch.Split(rest)
		rig.Check(t, err)
		rig.Check(t, b.Verify())
		rig.Check(t, b.Each(func(r *batch.Record) bool {
			got = append(got, string(r.Value))
			return true
		}))
		rest = after
	}
	equal(t, "the slow reader's answer", got, want[:18])
}

func deleteRecords(t *testing.T, client *kgo.Client, topic string, before int64) {
	t.Helper()
	offsets := kadm.Offsets{topic: {0: {Topic: topic, At: before}}}
	deleted := must(kadm.NewClient(client).DeleteRecords(bounded(t), offsets))(t)[topic][0]
	if deleted.Err != nil || deleted.LowWatermark != before {
		t.Fatalf("DeleteRecords gave %+v", deleted)
	}
}

func TestDeleteRecordsLasts(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("t", 1, smallSegments)
	client := connect(t, c, uncompressed())
	want := numbered(quarterSegment, 12)
	write(t, client, "t", 0, want...)
	deleteRecords(t, client, "t", 6)
	c.Broker(1).Kill()
	c.Broker(1).Restart()
	equal(t, "what is left", valuesOf(read(t, c, "t", 0, 6)), want[6:])
}
