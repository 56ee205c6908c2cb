//go:build !race

package client_test

import (
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

// The race detector makes sync.Pool drop items at random, so this is not built with it.
func TestSendFuncAllocatesNothingPerRecord(t *testing.T) {
	brokers, ctx := testkit.NewCluster(t), testContext(t)
	brokers.CreateTopic("t", 1)
	p := must(client.NewProducer(connect(t, brokers), client.ProducerConfig[int64, string]{}))
	record := client.Record[int64, string]{Topic: "t", Key: 1000, Value: strings.Repeat("x", 100), Headers: []client.Header{{Key: "h"}}}
	must(p.Send(ctx, record))
	// The mean is rounded down, which hides what the broker and each batch allocate.
	perRecord := testing.AllocsPerRun(20_000, func() { check(p.SendFunc(ctx, record, func(client.Result, error) {})) })
	expect(t, "allocations", perRecord, 0)
}
