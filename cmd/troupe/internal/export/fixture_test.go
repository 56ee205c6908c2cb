package export

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/testkit"
)

// asCommand makes the test binary the command, for the tests that kill it.
const asCommand = "EXPORT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		p := cli.ThisProcess()
		os.Exit(cli.Run(p, cli.Group("troupe", "", Command(p))))
	}
	m.Run()
}

// record is as it was written, or as a file has it. A header is a key and a value.
type record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           [][2][]byte
}

// fixture is a topic named orders, a folder, and what the folder should come to hold.
type fixture struct {
	*testing.T
	cluster     *testkit.Cluster
	sh          clitest.Shell
	client      *kgo.Client
	admin       *kadm.Client
	out, format string
	want        map[int32][]record
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func setUp(t *testing.T, format string, partitions int32, configs ...string) *fixture {
	t.Parallel()
	c := testkit.NewCluster(t, testkit.Logger(slog.New(slog.DiscardHandler)), testkit.Setting("log.cleaner.backoff.ms", "10"))
	c.CreateTopic("orders", partitions, configs...)
	f := &fixture{T: t, cluster: c, sh: clitest.New(t, c.Bootstrap(), Command), out: filepath.Join(t.TempDir(), "a [new] folder"), format: format, want: map[int32][]record{}}
	f.client = f.connect()
	f.admin = kadm.NewClient(f.client)
	return f
}

func eachFormat(t *testing.T, partitions int32, test func(*fixture)) {
	t.Parallel()
	for format := range formats {
		t.Run(format, func(t *testing.T) { test(setUp(t, format, partitions)) })
	}
}

func (f *fixture) connect(options ...kgo.Opt) *kgo.Client {
	client := must(kgo.NewClient(append(options, kgo.SeedBrokers(f.cluster.Addrs()...), kgo.DefaultProduceTopic("orders"), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(10*time.Millisecond))...))
	f.Cleanup(client.Close)
	return client
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// send writes records that the export should have.
func (f *fixture) send(client *kgo.Client, records ...*kgo.Record) {
	f.Helper()
	f.check(client.ProduceSync(f.Context(), records...).FirstErr())
	for _, r := range records {
		sent := record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			sent.Headers = append(sent.Headers, [2][]byte{[]byte(h.Key), h.Value})
		}
		f.want[r.Partition] = append(f.want[r.Partition], sent)
	}
}

// numbered gives records that weigh 100 bytes each.
func numbered(partition int32, n int) (records []*kgo.Record) {
	for i := range n {
		records = append(records, &kgo.Record{Partition: partition, Value: fmt.Appendf(nil, "%068d", i)})
	}
	return records
}

func (f *fixture) args(more ...string) []string {
	return append([]string{"export", "orders", "--out", f.out, "--format", f.format}, more...)
}

func (f *fixture) export(more ...string) (r result) {
	f.Helper()
	f.sh.JSON(&r, f.args(more...)...)
	return r
}

func (f *fixture) fails(message string, more ...string) {
	f.Helper()
	f.sh.Fails(cli.ExitFailure, message, f.args(more...)...)
}

func (f *fixture) deleteBefore(partition int32, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset("orders", partition, offset, -1)
	f.check(must(f.admin.DeleteRecords(f.Context(), offsets)).Error())
}

func (f *fixture) await(what string, met func() bool) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	for !met() {
		select {
		case <-ctx.Done():
			f.Fatalf("gave up waiting for %s", what)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// files gives the offsets of a partition's files, as in "0-4 5-9", and their records.
// It checks that each record is in the file named for it.
func (f *fixture) files(partition int32) (layout string, records []record) {
	f.Helper()
	dir := partitionDir(f.out, partition)
	entries, _ := os.ReadDir(dir) // A partition with no records has no folder.
	var spans []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		var first, last int64
		must(fmt.Sscanf(entry.Name(), "%d-%d."+f.format, &first, &last))
		spans = append(spans, fmt.Sprintf("%d-%d", first, last))
		for _, r := range f.read(filepath.Join(dir, entry.Name())) {
			records = append(records, r)
			if r.Offset < first || r.Offset > last {
				f.Errorf("%s holds offset %d", entry.Name(), r.Offset)
			}
		}
	}
	return strings.Join(spans, " "), records
}

// verify checks every partition's records, and the layout of the first few.
func (f *fixture) verify(layouts ...string) {
	f.Helper()
	for partition, want := range f.want {
		layout, got := f.files(partition)
		if !reflect.DeepEqual(got, want) {
			f.Errorf("partition %d has\n%.2000s\nwant\n%.2000s", partition, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
		}
		if int(partition) < len(layouts) && layout != layouts[partition] {
			f.Errorf("the files of partition %d are %q, want %q", partition, layout, layouts[partition])
		}
		if _, err := os.Stat(filepath.Join(partitionDir(f.out, partition), tempName)); err == nil {
			f.Errorf("partition %d has a tempFile left", partition)
		}
	}
}

func (f *fixture) read(path string) (records []record) {
	file := must(os.Open(path))
	defer func() { f.check(file.Close()) }()
	if f.format == "parquet" {
		return readParquet(file)
	}
	decode := func(text *string, encoding string) []byte {
		switch {
		case text == nil:
			return nil
		case encoding == "base64":
			return must(base64.StdEncoding.DecodeString(*text))
		}
		return []byte(*text)
	}
	for line := range strings.Lines(string(must(io.ReadAll(file)))) {
		type pair struct {
			Key, Value    *string
			KeyEncoding   string `json:"key_encoding"`
			ValueEncoding string `json:"value_encoding"`
		}
		var j struct {
			pair
			Offset    int64
			Timestamp *int64
			Headers   []pair
		}
		f.check(json.Unmarshal([]byte(line), &j))
		r := record{Offset: j.Offset, Timestamp: *j.Timestamp, Key: decode(j.Key, j.KeyEncoding), Value: decode(j.Value, j.ValueEncoding)}
		for _, h := range j.Headers {
			r.Headers = append(r.Headers, [2][]byte{decode(h.Key, h.KeyEncoding), decode(h.Value, h.ValueEncoding)})
		}
		records = append(records, r)
	}
	return records
}

func readParquet(file *os.File) (records []record) {
	reader := parquet.NewReader(file)
	for range reader.NumRows() {
		rows := make([]parquet.Row, 1)
		if n, err := reader.ReadRows(rows); n != 1 {
			panic(err)
		}
		var columns [6][][]byte
		for _, v := range rows[0][keyColumn:] {
			var data []byte
			if !v.IsNull() {
				data = append([]byte{}, v.ByteArray()...)
			}
			columns[v.Column()] = append(columns[v.Column()], data)
		}
		r := record{Offset: rows[0][offsetColumn].Int64(), Timestamp: rows[0][timestampColumn].Int64(), Key: columns[keyColumn][0], Value: columns[valueColumn][0]}
		for i, key := range columns[headerKeyColumn] {
			if key != nil {
				r.Headers = append(r.Headers, [2][]byte{key, columns[headerValueColumn][i]})
			}
		}
		records = append(records, r)
	}
	return records
}
