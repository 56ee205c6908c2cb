//go:build integration

package limits

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// startOnSmallDisks gives each broker a file system of 64 MiB.
func startOnSmallDisks(t *testing.T, config rig.TroupeConfig) *rig.Cluster {
	c := rig.NewTroupe(t, config)
	for _, b := range c.Brokers {
		volume := filepath.Dir(b.Dir)
		rig.Check(t, syscall.Mount("tmpfs", volume, "tmpfs", 0, "size=64m"))
		t.Cleanup(func() { rig.Check(t, syscall.Unmount(volume, syscall.MNT_DETACH)) })
	}
	return c.Start()
}

// fill takes every free byte of a broker's volume, as another program might.
func fill(t *testing.T, b *rig.Broker) (free func()) {
	rig.Eventually(t, "the ballast", func() error {
		_, err := os.Stat(filepath.Join(b.Dir, "troupe.ballast"))
		return err
	})
	file, err := os.CreateTemp(filepath.Dir(b.Dir), "filler")
	rig.Check(t, err)
	// One write, so that it does not go on to take the ballast's room too.
	_, err = file.Write(make([]byte, 64<<20))
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the volume: %v", err)
	}
	rig.Check(t, file.Close())
	return func() { rig.Check(t, os.Remove(file.Name())) }
}

func TestALoneBrokerWorksItsWayOutOfAFullDisk(t *testing.T) {
	t.Parallel()
	c := startOnSmallDisks(t, rig.TroupeConfig{Settings: []string{"offsets.topic.num.partitions=1", "log.retention.check.interval.ms=100"}})
	b, ctx := c.Broker(1), bounded(t)
	c.CreateTopic("kept", 1, 1)
	c.CreateTopic("bulk", 1, 1, "segment.bytes=4000000")
	client := connect(t, c, kgo.ConsumeTopics("kept"), kgo.ProducerLinger(0))
	admin, bulk, sent := kadm.NewClient(client), batchOf(batch.None, 1, make([]byte, 500_000)), 0
	keep := func() (acknowledged chan error) {
		acknowledged = make(chan error, 1)
		client.Produce(ctx, &kgo.Record{Topic: "kept", Value: []byte(strconv.Itoa(sent))}, func(_ *kgo.Record, err error) { acknowledged <- err })
		sent++
		return acknowledged
	}
	// whenFull writes until it is refused, and checks what must work then and once room is made.
	whenFull := func(makeRoom func()) {
		t.Helper()
		err := produce(b.Addr, "bulk", bulk)
		for ; err == nil; err = produce(b.Addr, "bulk", bulk) {
			keep()
		}
		if !errors.Is(err, kerr.KafkaStorageError) {
			t.Fatalf("a full disk gives %v", err)
		}
		rig.Eventually(t, "a refusal that names the setting", func() error {
			if err := produce(b.Addr, "bulk", bulk); !strings.Contains(fmt.Sprint(err), "disk.reserve.bytes") {
				return fmt.Errorf("the answer is %w", err)
			}
			return nil
		})
		waiting := keep()
		offsets := kadm.Offsets{}
		offsets.AddOffset("kept", 0, int64(sent), -1)
		rig.Check(t, admin.CommitAllOffsets(ctx, "readers", offsets))
		rig.Check(t, connect(t, c, kgo.ConsumeTopics("kept")).PollRecords(ctx, 1).Err())
		makeRoom()
		rig.Check(t, <-waiting)
	}
	retain := func(bytes string) {
		_, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.bytes", Value: &bytes}}, "bulk")
		rig.Check(t, err)
	}

	whenFull(func() {
		everything := kadm.Offsets{}
		everything.AddOffset("bulk", 0, -1, -1)
		deleted, err := admin.DeleteRecords(ctx, everything)
		rig.Check(t, errors.Join(err, deleted.Error()))
	})
	whenFull(func() { retain("20000000") })
	retain("-1")
	fill(t, b)
	whenFull(func() {
		// The broker recovers without a restart, but a restart must do no harm.
		b.Kill()
		b.Start()
		_, err := admin.DeleteTopic(ctx, "bulk")
		rig.Check(t, err)
	})

	for next := 0; next < sent; {
		fetches := client.PollFetches(ctx)
		rig.Check(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			if string(record.Value) != strconv.Itoa(next) {
				t.Fatalf("record %d is %q", next, record.Value)
			}
			next++
		}
	}
	rig.Check(t, b.Stop())
}

func TestAClusterLosesNothingWhenItsDisksFillUnderLoad(t *testing.T) {
	t.Parallel()
	c := startOnSmallDisks(t, rig.TroupeConfig{Brokers: 3, Settings: append(workload.BrokerSettings(), "leader.imbalance.check.interval.seconds=1")})
	load := workload.Start(t, c, workload.Config{Client: workload.Franz{}, Bootstrap: c.Addrs(), Seed: 1, Rate: 2000})
	awaitLeading := func(want bool) {
		rig.Eventually(t, fmt.Sprint("broker 1 to lead: ", want), func() error {
			metadata, err := c.Broker(2).Metadata(workload.Topics()...)
			if err != nil {
				return err
			}
			var leaders []int32
			for _, topic := range metadata.Topics {
				for _, p := range topic.Partitions {
					leaders = append(leaders, p.Leader)
				}
			}
			if slices.Contains(leaders, 1) != want {
				return fmt.Errorf("the leaders are %v", leaders)
			}
			return nil
		})
	}
	awaitLeading(true)
	free := fill(t, c.Broker(1))
	awaitLeading(false)
	load.AwaitProgress()
	free()
	load.AwaitRecovery()
	awaitLeading(true)

	var frees []func()
	for _, b := range c.Brokers {
		frees = append(frees, fill(t, b))
	}
	for i, b := range c.Brokers {
		rig.Eventually(t, "the broker to notice", func() error {
			if n := strings.Count(b.Log(), "the disk is full"); n < []int{2, 1, 1}[i] {
				return fmt.Errorf("broker %d has said so %d times", b.ID, n)
			}
			return nil
		})
	}
	for _, free := range frees {
		free()
	}
	report := load.Audit()
	rig.Check(t, report.Err())
	if report.Excused > 0 {
		t.Errorf("%d anomalies were excused", report.Excused)
	}
	t.Logf("%d records sent, %d acknowledged, %d polled", report.Sent, report.Acknowledged, report.Polled)
}
