//go:build long

package ecosystem

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The programs in testdata print each record that they find as describe does.
func describe(r *kgo.Record) string {
	show := func(data []byte) string {
		if data == nil {
			return "null"
		}
		return fmt.Sprintf("x%x", data)
	}
	line := fmt.Sprint(r.Partition, " ", r.Offset, " ", r.Timestamp.UnixMilli(), " ", show(r.Key), " ", show(r.Value))
	for _, h := range r.Headers {
		line += " " + show([]byte(h.Key)) + "=" + show(h.Value)
	}
	return line
}

// writeOrders writes four transactions to three partitions, aborts the second, and
// gives what it committed. The first records are plain text, as a reader that guesses
// the schema would see.
func writeOrders(t *testing.T, c *rig.Cluster) (committed []*kgo.Record) {
	producer := connect(t, c, kgo.TransactionalID("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer producer.Close()
	for round := range 4 {
		var records []*kgo.Record
		for i := range 6000 {
			r := &kgo.Record{Topic: "orders", Partition: int32(i % 3), Value: fmt.Appendf(nil, "order %d", i), Timestamp: time.Now().Add(-time.Duration(i) * time.Second)}
			if round > 0 {
				samples := [][]byte{nil, {}, []byte("naïve \"\x00\"\n"), {0xff, 0xfe, 0}, bytes.Repeat([]byte(rand.Text()), 30)}
				r.Key, r.Value = samples[i%5], samples[i/5%5]
				for j := range i % 4 {
					r.Headers = append(r.Headers, kgo.RecordHeader{Key: []string{"trace", "", "trace"}[j], Value: samples[(i+j)%4]})
				}
			}
			records = append(records, r)
		}
		rig.Check(t, producer.BeginTransaction())
		rig.Check(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		rig.Check(t, producer.EndTransaction(t.Context(), round != 1))
		if round != 1 {
			committed = append(committed, records...)
		}
	}
	// The markers follow the answer to the commit.
	seen := 0
	pollUntil(t, connect(t, c, kgo.ConsumeTopics("orders"), kgo.ConsumeResetOffset(kgo.NewOffset().At(committed[len(committed)-1].Offset))), "the last commit",
		func(*kgo.Record) { seen++ }, func() bool { return seen >= 3 })
	return committed
}

func export(t *testing.T, c *rig.Cluster, out, format string) {
	t.Log(rig.Output(t, "", rig.TroupePath(t), "export", "orders", "-b", c.Bootstrap(), "--out", out, "--format", format, "--file-size", "500KB"))
}

// wantOnce checks that the lines with a prefix are the records, each once.
func wantOnce(t *testing.T, output, prefix string, records []*kgo.Record) {
	t.Helper()
	var got, want []string
	for line := range strings.Lines(output) {
		if rest, found := strings.CutPrefix(line, prefix+": "); found {
			got = append(got, strings.TrimSpace(rest))
		}
	}
	for _, r := range records {
		want = append(want, describe(r))
	}
	slices.Sort(got)
	slices.Sort(want)
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: found %.200s, want %.200s", prefix, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: found %d records, want %d", prefix, len(got), len(want))
	}
	t.Logf("%s: each of %d records once", prefix, len(want))
}

func TestDuckDBAndPyArrowReadTheExport(t *testing.T) {
	python, c, out := rig.Python(t, "duckdb==2.0.1", "pyarrow==27.0.0"), startTroupe(t), t.TempDir()
	c.CreateTopic("orders", 3, 3)
	var committed []*kgo.Record
	for range 2 {
		committed = append(committed, writeOrders(t, c)...)
		for _, format := range []string{"jsonl", "parquet"} {
			export(t, c, filepath.Join(out, format), format)
		}
	}
	output := rig.Output(t, "", append(python, "testdata/read_export.py", out)...)
	for _, reader := range []string{"duckdb jsonl", "duckdb parquet", "pyarrow jsonl", "pyarrow parquet"} {
		wantOnce(t, output, reader, committed)
	}
}

func TestSparkReadsOffsetRangesInParallel(t *testing.T) {
	jars, c, out := rig.SparkClassPath(t), startTroupe(t), t.TempDir()
	c.CreateTopic("orders", 3, 3)
	committed := writeOrders(t, c)
	export(t, c, out, "parquet")

	// The bounds fall inside committed and aborted transactions, and on the log's ends.
	const from, to = `{"orders":{"0":100,"1":3000,"2":-2}}`, `{"orders":{"0":7000,"1":-1,"2":2500}}`
	ranged := slices.DeleteFunc(slices.Clone(committed), func(r *kgo.Record) bool {
		return r.Offset < []int64{100, 3000, 0}[r.Partition] || r.Offset >= []int64{7000, 1 << 62, 2500}[r.Partition]
	})
	spark := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-Xmx1g", "-Djava.io.tmpdir="+t.TempDir(),
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED", "--add-opens=java.base/sun.util.calendar=ALL-UNNAMED",
		"-cp", jars, "testdata/Ranges.java", c.Bootstrap(), from, to, out)
	var log strings.Builder
	spark.Stderr = &log
	output, err := spark.Output()
	if err != nil {
		t.Fatalf("Spark: %v\n%s", err, log.String()[max(log.Len()-5000, 0):])
	}
	wantOnce(t, string(output), "kafka", ranged)
	wantOnce(t, string(output), "parquet", committed)
	var tasks int
	_, rest, _ := strings.Cut(string(output), "tasks: ")
	if _, err := fmt.Sscan(rest, &tasks); err != nil || tasks <= 3 {
		t.Errorf("three partitions were read by %d tasks, so none was split: %v", tasks, err)
	}
	t.Logf("%d tasks read the ranges", tasks)
}
