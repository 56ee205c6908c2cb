//go:build long

package ecosystem

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// funnel feeds testdata/Funnel.java and checks each record that it commits.
type funnel struct {
	t              *testing.T
	writer, reader *kgo.Client
	start          time.Time
	// want and got are the counts by page and window. fed and counted are their sums.
	want, got    map[string]int
	fed, counted int
}

// feed sends visits, each a view and its click, and does not wait for them.
func (f *funnel) feed(visits int) {
	for range visits {
		visit, page := []byte(strconv.Itoa(f.fed)), fmt.Sprint("page-", f.fed%7)
		at := f.start.Add(time.Duration(f.fed) * 10 * time.Millisecond)
		for _, topic := range []string{"views", "clicks"} {
			f.writer.Produce(f.t.Context(), &kgo.Record{Topic: topic, Key: visit, Value: []byte(page), Timestamp: at}, func(_ *kgo.Record, err error) {
				if err != nil && f.t.Context().Err() == nil {
					f.t.Errorf("feeding: %v", err)
				}
			})
		}
		f.want[fmt.Sprint(page, "@", at.Truncate(time.Second).UnixMilli())]++
		f.fed++
	}
}

func (f *funnel) check(r *kgo.Record) {
	key := string(r.Key)
	f.got[key]++
	f.counted++
	if string(r.Value) != strconv.Itoa(f.got[key]) {
		f.t.Fatalf("change %d of %s, at offset %d of partition %d, says %s", f.got[key], key, r.Offset, r.Partition, r.Value)
	}
}

// flow returns once some results have committed, while the application still has records to process.
func (f *funnel) flow(when string) {
	began, goal := time.Now(), f.fed+1000
	f.feed(1500)
	pollUntil(f.t, f.reader, "results "+when, f.check, func() bool {
		f.feed(20)
		return f.counted >= goal
	})
	f.t.Logf("%d results %s, in %v", f.counted, when, time.Since(began).Round(time.Millisecond))
}

func TestStreamsIsExactWhileBrokersAndInstancesAreKilled(t *testing.T) {
	c := startTroupe(t)
	for _, topic := range []string{"views", "clicks", "counts"} {
		c.CreateTopic(topic, 3, 3, "min.insync.replicas=2")
	}
	classPath := rig.CompileJava(t, "testdata/Funnel.java")
	var instances []*rig.Process
	for i := range 2 {
		instances = append(instances, rig.NewProcess(t, fmt.Sprint("instance ", i+1), rig.Java(classPath, "Funnel", c.Bootstrap(), t.TempDir())...))
		instances[i].Launch()
	}
	f := &funnel{
		t: t, writer: connect(t, c), reader: connect(t, c, kgo.ConsumeTopics("counts")),
		start: time.Now().Add(-time.Hour).Truncate(time.Second), want: map[string]int{}, got: map[string]int{},
	}
	f.flow("at the start")
	for i, b := range c.Brokers {
		b.Kill()
		f.flow(fmt.Sprint("without broker ", b.ID))
		instance := instances[i%len(instances)]
		instance.Kill()
		instance.Launch()
		b.Start()
		f.flow("after an instance was killed")
		awaitAllInSync(t, f.writer)
	}
	pollUntil(t, f.reader, "the last results", f.check, func() bool { return f.counted >= f.fed })
	wantEqual(t, "counts", f.got, f.want)
}

func awaitAllInSync(t *testing.T, client *kgo.Client) {
	t.Helper()
	rig.Eventually(t, "every replica to be in sync", func() error {
		client.ForceMetadataRefresh()
		topics, err := kadm.NewClient(client).ListTopicsWithInternal(t.Context())
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) != 3 {
				err = fmt.Errorf("%s-%d has the ISR %v", p.Topic, p.Partition, p.ISR)
			}
		})
		return err
	})
}
