//go:build integration

package browser

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// trade writes orders at a rate that swings, and has two groups read them.
func trade(t *testing.T, cluster *testkit.Cluster) {
	producer := connect(t, cluster, kgo.DefaultProduceTopic("orders"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	var consumers []*kgo.Client
	for _, group := range []string{"billing", "shipping"} {
		consumers = append(consumers, connect(t, cluster, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.ClientID(group+"-1"),
			kgo.AutoCommitInterval(700*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond)))
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	for _, consumer := range consumers {
		running.Go(func() {
			for ctx.Err() == nil {
				consumer.PollFetches(ctx)
			}
		})
	}
	running.Go(func() {
		pace := time.NewTicker(100 * time.Millisecond)
		defer pace.Stop()
		for tick, order := 0.0, 1000; ctx.Err() == nil; tick++ {
			for range int(60 + 25*math.Sin(tick/45) + 12*math.Sin(tick/13)) {
				order++
				producer.Produce(ctx, &kgo.Record{
					Key:     fmt.Appendf(nil, "order-%d", order),
					Value:   fmt.Appendf(nil, `{"order":%d,"status":"paid","cents":%d,"items":[{"sku":"A-%d","count":2}]}`, order, order*37%9000, order%97),
					Headers: []kgo.RecordHeader{{Key: "source", Value: []byte("checkout")}},
				}, nil)
			}
			<-pace.C
		}
	})
}

// watch lets a chart gain a second point, or enough for a picture.
func (b *tab) watch(pictured int) {
	b.t.Helper()
	if *screenshots == "" {
		pictured = 2
	}
	for points := range pictured {
		b.await(fmt.Sprintf(`$(".chart .line").getAttribute("d").split(/[ML]/).length > %d`, points+1), true)
	}
}

func TestEveryPage(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, testkit.Brokers(3), testkit.Setting("balancer.throttle.bytes.per.second", "100000"))
	cluster.CreateTopic("orders", 6, "retention.ms=86400000")
	for _, name := range []string{"payments", "shipments", "inventory.changes", "customer-profiles"} {
		cluster.CreateTopic(name, 3)
	}
	client := connect(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression()))
	admin := kadm.NewClient(client)
	_, err := admin.CreateTopic(t.Context(), 1, 1, nil, "archive")
	rig.Check(t, err)
	for range 100 {
		value := make([]byte, 200_000)
		_, _ = rand.Read(value) // It cannot fail.
		rig.Check(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "archive", Value: value}).FirstErr())
	}
	var offsets kadm.Offsets
	offsets.AddOffset("archive", 0, 58, -1)
	rig.Check(t, admin.CommitAllOffsets(t.Context(), "audit", offsets))
	trade(t, cluster)

	home := cluster.Controller()
	b := newTab(t, home)
	b.open("/")
	b.sees("Healthy")
	b.sees("3 of 3")
	b.watch(20)
	b.await(`texts(".legend strong").every((rate) => parseFloat(rate) > 0)`, true)
	b.inspect("cluster")
	b.prefer("dark")
	b.await(`getComputedStyle(document.body).backgroundColor`, "rgb(15, 17, 23)")
	b.inspect("cluster-dark")
	b.click("#theme")
	b.await(`getComputedStyle(document.body).backgroundColor`, "rgb(246, 247, 249)")

	b.follow("/topics")
	b.await(`[document.activeElement.textContent, texts("tbody th").length]`, []any{"Topics", 6})
	b.inspect("topics")
	b.follow("/topics/orders")
	b.await(`texts("thead th")`, []string{"Partition", "Leader", "ISR", "Out of sync", "Start", "HW", "LEO", "Size"})
	b.inspect("partitions")
	b.follow("/topics/orders/settings")
	b.await(`texts("tbody tr:first-child > *")`, []string{"retention.ms", "86400000", "topic"})
	b.inspect("settings")
	b.follow("/topics/orders/records")
	b.press(".record:nth-of-type(3) summary", "\r")
	b.sees(`"status": "paid"`)
	b.inspect("records")

	b.follow("/groups/billing")
	b.sees("billing-1")
	b.watch(8)
	b.inspect("group")
	b.follow("/groups")
	b.await(`texts("tbody tr:first-child > *").slice(0, 5)`, []string{"audit", "Empty", "0", "archive", "42"})
	b.inspect("groups")

	b.follow("/moves")
	b.sees("Nothing is moving")
	b.inspect("moves-none")
	var move kadm.AlterPartitionAssignmentsReq
	move.Assign("archive", 0, []int32{cluster.Leader("archive", 0).ID()%3 + 1})
	_, err = admin.AlterPartitionAssignments(t.Context(), move)
	rig.Check(t, err)
	b.sees("of 20 MB")
	b.inspect("moves")

	home.PanicReplica("payments", 1)
	b.follow("/actors")
	b.sees("an injected panic")
	b.inspect("actors")
	b.follow("/actors?kind=replica")
	b.sees("replica orders-5")

	b.follow("/")
	lost := cluster.Broker(home.ID()%3 + 1)
	lost.Kill()
	b.sees(fmt.Sprintf("Broker %d does not answer", lost.ID()))
	b.sees("2 of 3")
	b.inspect("cluster-broker-down")
	b.follow("/topics/orders")
	b.inspect("partitions-broker-down")

	b.follow("/")
	cluster.Broker(lost.ID()%3 + 1).Kill()
	b.sees("No failover is possible")
	b.sees("Start or repair another broker")
	b.inspect("cluster-no-failover")
}
