package disk

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
	"github.com/troupe-mq/troupe/testkit"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStoresAreSeparateAndDurable(t *testing.T) {
	config := Config{Dir: t.TempDir()}
	b, err := open(config, "app")
	check(t, err)
	if _, err := open(config, "app"); err == nil || !strings.Contains(err.Error(), "no other copy") {
		t.Fatalf("a second open gave %v", err)
	}
	for _, name := range []string{"s/1", "s/10"} {
		check(t, b.KV(name).Apply([]state.Change{{Key: "a", Value: []byte{}}, {Key: "b", Value: []byte("x")}, {Key: "\xff", Value: []byte(name)}, {Key: "b"}}))
	}
	check(t, b.KV("s/1").Clear())
	check(t, b.Close())

	b, err = open(config, "app")
	check(t, err)
	for name, want := range map[string][]string{"s/1": nil, "s/10": {"a=", "\xff=s/10"}} {
		var got []string
		check(t, b.KV(name).Scan("", "\xff\xff", func(key string, value []byte) bool {
			got = append(got, key+"="+string(value))
			return value != nil
		}))
		empty, err := b.KV(name).Get("a")
		check(t, err)
		if !slices.Equal(got, want) || (empty == nil) != (want == nil) {
			t.Errorf("%s has %q, and a is %#v", name, got, empty)
		}
	}
	check(t, b.(*backend).db.Set([]byte(formatKey), []byte("2"), pebble.NoSync))
	check(t, b.Close())
	if _, err := open(config, "app"); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Fatalf("a newer format gave %v", err)
	}
}

func TestARestartRestoresOnlyWhatTheDiskLacks(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	brokers := testkit.NewCluster(t, testkit.Setting("group.initial.rebalance.delay.ms", "0"))
	brokers.CreateTopic("in", 1)
	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	check(t, err)
	defer func() { check(t, c.Close(ctx)) }()
	p, err := client.NewProducer(c, client.ProducerConfig[string, string]{})
	check(t, err)
	var topology streams.Topology
	counts := streams.Count(streams.From(&topology, streams.Source[string, string]{Topic: "in"}), "n")

	// run counts one more record.
	run := func(storage streams.Storage, wantCount, wantRestored int64) {
		t.Helper()
		_, err := p.Send(ctx, client.Record[string, string]{Topic: "in", Key: "k"})
		check(t, err)
		app, err := streams.New(c, &topology, streams.Config{Name: "app", ExactlyOnce: true, Storage: storage, CommitInterval: 10 * time.Millisecond})
		check(t, err)
		running, stop := context.WithCancel(ctx)
		done := make(chan error, 1)
		go func() { done <- app.Run(running) }()
		for tick := time.Tick(5 * time.Millisecond); app.Stats().Processed == 0 && len(done) == 0; {
			<-tick
		}
		count, _, err := counts.Get(app.State(), "k")
		stop()
		check(t, errors.Join(<-done, err))
		if count != wantCount || app.Stats().Restored != wantRestored {
			t.Fatalf("the count is %d after restoring %d records, want %d and %d", count, app.Stats().Restored, wantCount, wantRestored)
		}
	}
	dir := t.TempDir()
	onDisk := Storage(Config{Dir: dir})
	run(onDisk, 1, 0)
	run(onDisk, 2, 0)
	run(streams.Storage{}, 3, 2)
	run(onDisk, 4, 1)
	check(t, os.RemoveAll(dir))
	run(onDisk, 5, 4)
}

// Pebble itself tries a failed flush again for ever, and holds up writes meanwhile.
func TestADiskThatTakesNothingGivesErrorsAndNoHang(t *testing.T) {
	dir := t.TempDir()
	b, err := open(Config{Dir: dir, MemoryBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler)}, "app")
	check(t, err)
	check(t, os.RemoveAll(dir))
	for i := 0; err == nil; i++ {
		err = b.KV("s/0").Apply([]state.Change{{Key: strconv.Itoa(i), Value: make([]byte, 200<<10)}})
	}
	if closeErr := b.Close(); !errors.Is(err, os.ErrNotExist) || !errors.Is(closeErr, os.ErrNotExist) {
		t.Fatalf("writing gave %v, and closing %v", err, closeErr)
	}
}
