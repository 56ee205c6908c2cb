//go:build integration

package upgrade

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func buildCounter(t *testing.T, source string) string {
	program, err := filepath.Abs("testdata/counter.go")
	rig.Check(t, err)
	return rig.Build(t, source, program, "counter")
}

// storeStreamState runs a stream application of the release, which lasts through the
// upgrade of the brokers. Today's library then takes over its folder and its changelogs.
func (s *fixture) storeStreamState() item {
	for _, topic := range []string{"words", "totals", "minutes"} {
		s.createTopic(topic)
	}
	launch := func(v version, dir string) *rig.Process {
		app := rig.NewProcess(s.t, "counter of "+v.name, append([]string{v.counter, dir}, s.Addrs()...)...)
		app.Launch()
		return app
	}
	counts := func(topic string) (counts []uint64, err error) {
		records, err := s.read(topic)
		for _, r := range records {
			counts = append(counts, binary.BigEndian.Uint64(r.Value))
		}
		return counts, err
	}
	producer, minute := s.client(), time.Now().Truncate(time.Minute).Add(-time.Hour)
	var totals []uint64
	// count sends one more record, and waits until the totals are 1, 2, 3 and so on up to it.
	count := func(app *rig.Process, at time.Time) {
		rig.Check(s.t, producer.ProduceSync(rig.Context(s.t), &kgo.Record{Topic: "words", Key: []byte("word"), Timestamp: at}).FirstErr())
		totals = append(totals, uint64(len(totals)+1))
		app.Await("its count", func() error {
			got, err := counts("totals")
			return errors.Join(err, same("the totals", totals, got))
		})
	}

	dir := s.t.TempDir()
	app := launch(s.release, dir)
	count(app, minute)
	return item{resume: func() {
		count(app, minute)
		rig.Check(s.t, app.Stop())

		app = launch(s.today, dir)
		count(app, minute)
		rig.Check(s.t, app.Stop())
		if !strings.Contains(app.Log(), "restored 0 records") {
			s.t.Errorf("the application did not go on from the release's folder:\n%s", app.Log())
		}

		// On an empty folder it restores the window that the release opened. The next minute closes that.
		app = launch(s.today, s.t.TempDir())
		count(app, minute.Add(time.Minute))
		app.Await("the final result of the window", func() error {
			got, err := counts("minutes")
			return errors.Join(err, same("the counts by the minute", []uint64{3}, got))
		})
		rig.Check(s.t, app.Stop())
	}}
}

// storeExports has the release export a topic in each format, and today's command add to the folders.
func (s *fixture) storeExports() item {
	const topic = "exported"
	s.createTopic(topic)
	root, formats := s.t.TempDir(), []string{"jsonl", "parquet"}
	var want []string
	// export commits more records, and aborts some, whose offsets the folder notes as needing no file.
	export := func(v version) {
		producer, values := s.client(kgo.TransactionalID(topic)), numbered("by "+v.name+" ", 5)
		for _, commit := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			rig.Check(s.t, producer.BeginTransaction())
			s.write(producer, topic, values...)
			rig.Check(s.t, producer.EndTransaction(rig.Context(s.t), commit))
		}
		want = append(want, values...)
		rig.Eventually(s.t, "the commit", func() error { return s.holds(topic, want...) })
		for _, format := range formats {
			rig.Output(s.t, "", v.troupe, "export", topic, "--out", filepath.Join(root, format), "--format", format, "-b", s.Bootstrap())
		}
	}
	export(s.release)
	return item{resume: func() {
		export(s.today)
		for _, format := range formats {
			files, err := filepath.Glob(filepath.Join(root, format, "partition=0", "*."+format))
			rig.Check(s.t, err)
			var got [][]string
			for _, file := range files {
				got = append(got, s.exported(file))
			}
			rig.Check(s.t, same("the values in each "+format+" file", slices.Collect(slices.Chunk(want, 5)), got))
		}
	}}
}

// exported gives the values in a file of either format.
func (s *fixture) exported(file string) (values []string) {
	type row struct {
		Value string `json:"value" parquet:"value,optional"`
	}
	if filepath.Ext(file) == ".parquet" {
		rows, err := parquet.ReadFile[row](file)
		rig.Check(s.t, err)
		for _, r := range rows {
			values = append(values, r.Value)
		}
		return values
	}
	text, err := os.ReadFile(file)
	rig.Check(s.t, err)
	for line := range bytes.Lines(text) {
		var r row
		rig.Check(s.t, json.Unmarshal(line, &r))
		values = append(values, r.Value)
	}
	return values
}
