//go:build integration

package sdk

import (
	"slices"
	"strconv"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/discovery"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestClientOfConsulOutlivesEveryBroker(t *testing.T) {
	t.Parallel()
	brokers := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3})
	brokers.CreateTopic("t", 1, 3)
	ctx, c := open(t, client.Config{Discovery: must(discovery.NewConsul(discovery.ConsulConfig{Address: brokers.Consul.Addr}))})
	p := must(client.NewProducer(c, textConfig{}))
	r := must(client.NewReader(c, client.ReaderConfig[string, string]{}))
	rig.Check(t, r.AssignTopic(ctx, client.AtStart(), "t"))
	var want, got []string
	send := func() {
		want = append(want, strconv.Itoa(len(want)))
		rig.Check(t, p.SendFunc(ctx, text{Topic: "t", Value: want[len(want)-1]}, nil))
	}
	catchUp := func() {
		rig.Check(t, p.Flush(ctx))
		for len(got) < len(want) {
			for _, m := range must(r.Poll(ctx)) {
				got = append(got, m.Value)
			}
		}
		equal(t, "values", got, want)
	}
	retire := func(b *rig.Broker) {
		rig.Check(t, b.Stop())
		addr := rig.FreeAddr(t)
		b.Command[slices.Index(b.Command, b.Addr)], b.Addr = addr, addr
		send()
	}
	send()
	catchUp()

	// One at a time, new and empty brokers take over.
	for _, b := range brokers.Brokers {
		retire(b)
		b.Wipe()
		b.Start()
		brokers.AwaitInSync("t")
		catchUp()
	}
	// All move at once, so that only Consul can say where to.
	for _, b := range brokers.Brokers {
		retire(b)
	}
	brokers.Start()
	catchUp()
}
