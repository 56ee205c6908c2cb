package kafkaapi

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/table"
)

const quotaRate = 10_000

// newLimited gives each user a quota, with no burst.
func newLimited(t *testing.T) (*bench, *fakeReplica) {
	b := newBench(t, map[string]string{"quota.window.num": "1"})
	eachUser := rights.QuotaEntity{User: rights.QuotaPart{Scope: rights.QuotaDefault}}
	b.setAccess(metadata.Access{Quotas: table.Of(rights.Quota{Entity: eachUser, Produce: quotaRate, Fetch: quotaRate})})
	return b, b.addTopic("t", nil, 1)[0]
}

func (b *bench) connectUser(name string) *client {
	return b.connectAs(Origin{Listener: testListener, Principal: "User:" + name})
}

// produceFor makes a request that takes that long to pay for.
func produceFor(acks int16, d time.Duration) *kmsg.ProduceRequest {
	want := int(quotaRate * d / time.Second)
	overhead := len(produceRequest(acks, "t", 0, batchOf('a', want-200)).AppendTo(nil)) - (want - 200)
	return produceRequest(acks, "t", 0, batchOf('a', want-overhead))
}

func TestAProducerThatIgnoresItsThrottleTimeIsHeldAndItsNeighbourIsNot(t *testing.T) {
	for _, acks := range []int16{0, 1} {
		b, log := newLimited(t)
		greedy, neighbour := b.connectUser("greedy"), b.connectUser("neighbour")
		for range 100 {
			greedy.send(produceFor(acks, 500*time.Millisecond))
		}
		b.kit.Advance(10*time.Second - time.Millisecond)
		same(t, "half-second batches written in ten seconds", len(log.batches), 20)
		if acks != 0 {
			same(t, "throttle time", next[*kmsg.ProduceResponse](greedy).ThrottleMillis, 500)
		}
		same(t, "the neighbour's offset, at once", ask[*kmsg.ProduceResponse](neighbour, produceFor(1, time.Second)).Topics[0].Partitions[0].BaseOffset, 20)

		b.setAccess(metadata.Access{})
		b.kit.Advance(quotaRecheck)
		same(t, "batches written once the quota is lifted", len(log.batches), 101)
	}
}

func TestReconnectingDoesNotEscapeAQuota(t *testing.T) {
	b, log := newLimited(t)
	for range 5 {
		c := b.connectUser("greedy")
		c.send(produceFor(1, 3*time.Second))
		b.kit.Until(time.Minute, func() bool { return len(c.frames) > 0 })
		c.conn.Close()
	}
	began := b.kit.Now()
	b.connectUser("greedy").send(produceFor(1, time.Second))
	b.kit.Until(time.Minute, func() bool { return len(log.batches) == 6 })
	same(t, "the wait of a new connection", b.kit.Now().Sub(began), 3*time.Second)
}

// A client that is not told why it waits gives up and sends the batch again. Were each
// copy written and charged in the end, the debt would grow faster than time pays it.
func TestAProduceThatItsClientHasGivenUpOnIsDropped(t *testing.T) {
	b, log := newLimited(t)
	ask[*kmsg.ProduceResponse](b.connectUser("greedy"), produceFor(1, 70*time.Second))
	unanswered := b.connectUser("greedy")
	unanswered.send(produceFor(0, time.Second))
	for range 2 {
		c := b.connectUser("greedy")
		c.send(produceFor(1, time.Second))
		b.kit.Advance(clientTimeout)
		c.expectClosed("quota")
	}
	last := b.connectUser("greedy")
	last.send(produceFor(1, time.Second))
	b.kit.Advance(time.Minute)
	same(t, "the last try's code", next[*kmsg.ProduceResponse](last).Topics[0].Partitions[0].ErrorCode, 0)
	same(t, "batches: the first, the one with acks=0 and the last try", len(log.batches), 3)
}

func TestANewConsumerIsToldHowLongToWait(t *testing.T) {
	b, log := newLimited(t)
	log.add(batchOf('a', 60*quotaRate))
	owed := ask[*kmsg.FetchResponse](b.connectUser("shared"), fetchRequest(0)).ThrottleMillis
	c := b.connectUser("shared")
	told := ask[*kmsg.FetchResponse](c, fetchRequest(0))
	same(t, "topics", len(told.Topics), 0)
	same(t, "throttle time", told.ThrottleMillis, owed)
	c.send(fetchRequest(0))
	b.kit.Advance(time.Duration(owed-1) * time.Millisecond)
	c.expectNothing()
	b.kit.Advance(time.Millisecond)
	same(t, "topics after the wait", len(next[*kmsg.FetchResponse](c).Topics), 1)
}

func TestConnectionsThatShareAQuotaAllGetTheirTurn(t *testing.T) {
	b, log := newLimited(t)
	clients := []*client{b.connectUser("shared"), b.connectUser("shared"), b.connectUser("shared")}
	for range 50 {
		for _, c := range clients {
			c.send(produceFor(1, time.Second))
		}
	}
	b.kit.Advance(time.Minute)
	if n := len(log.batches); n < 60 || n > 60+len(clients) {
		t.Errorf("%d one-second batches were written in a minute", n)
	}
	for i, c := range clients {
		if len(c.frames) < 19 {
			t.Errorf("connection %d had %d of them", i, len(c.frames))
		}
	}
}

func TestAConsumerIsHeldToItsQuotaAndAFollowerIsNot(t *testing.T) {
	b, log := newLimited(t)
	overhead := len(batchOf('a', 900)) - 900
	for range 100 {
		log.add(batchOf('a', 1000-overhead))
	}
	c := b.connectUser("greedy")
	first := ask[*kmsg.FetchResponse](c, fetchRequest(0))
	same(t, "bytes in one fetch", len(first.Topics[0].Partitions[0].RecordBatches), quotaRate)
	same(t, "throttle time", first.ThrottleMillis, 1000)
	c.send(fetchRequest(10))
	b.kit.Advance(999 * time.Millisecond)
	c.expectNothing()
	same(t, "a neighbour's throttle time", ask[*kmsg.FetchResponse](b.connectUser("neighbour"), fetchRequest(99)).ThrottleMillis, 100)
	b.kit.Advance(time.Millisecond)
	next[*kmsg.FetchResponse](c)

	replicate := fetchRequest(0)
	replicate.ReplicaState.ID = 2
	copied := ask[*kmsg.FetchResponse](b.connectAs(Origin{Follower: true}), replicate)
	same(t, "bytes for a follower", len(copied.Topics[0].Partitions[0].RecordBatches), 100_000)
	same(t, "a follower's throttle time", copied.ThrottleMillis, 0)
}
