package kafkaapi

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// fetched shows each partition of a response with the fill of each of its batches.
func fetched(response *kmsg.FetchResponse) string {
	if response.ErrorCode != 0 {
		return messages.CodeName(response.ErrorCode)
	}
	var shown []string
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			text := fmt.Sprintf("%d:", p.Partition)
			if p.ErrorCode != 0 {
				text += messages.CodeName(p.ErrorCode)
			} else if p.RecordBatches == nil {
				text += "null"
			}
			for rest := p.RecordBatches; len(rest) > 0; {
				first, more, err := batch.Split(rest)
				if err != nil {
					return err.Error()
				}
				text, rest = text+string(first[len(first)-2]), more
			}
			shown = append(shown, text)
		}
	}
	return strings.Join(shown, " ")
}

func inSession(id, epoch int32, request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.SessionID, request.SessionEpoch = id, epoch
	return request
}

func noWait(request *kmsg.FetchRequest) *kmsg.FetchRequest {
	request.MaxWaitMillis = 0
	return request
}

func TestFetchWaitsForMinBytesOrMaxWait(t *testing.T) {
	b := newBench(t, nil)
	logs, c := b.addTopic("t", nil, 1, 1), b.connect()
	request := fetchRequest(0, 0)
	request.MinBytes = 250
	c.send(request)
	logs[1].add(batchOf('a', 10))
	c.expectNothing()
	logs[1].add(batchOf('b', 10))
	c.expectNothing()
	logs[0].add(batchOf('c', 100))
	same(t, "fetched", fetched(next[*kmsg.FetchResponse](c)), "0:c 1:ab")

	request = fetchRequest(1, 1)
	request.MinBytes = 250
	c.send(request)
	b.kit.Advance(time.Minute - 1)
	c.expectNothing()
	b.kit.Advance(1)
	same(t, "fetched at max wait", fetched(next[*kmsg.FetchResponse](c)), "0: 1:b")
}

func TestFetchSizeLimits(t *testing.T) {
	size := int32(len(batchOf('a', 100)))
	for _, c := range []struct {
		name        string
		total, each int32
		want        string
	}{
		{"room for all", 9 * size, 9 * size, "0: 1:ab 2:cd 3:e"},
		{"one of each", 9 * size, size, "0: 1:a 2:c 3:e"},
		{"the first batch is whole", 9 * size, 1, "0: 1:a 2: 3:"},
		{"also with no room at all", 0, 9 * size, "0: 1:a 2: 3:"},
		{"the total runs out", 3 * size, 2 * size, "0: 1:ab 2:c 3:"},
		{"the first batch uses up the total", size + 50, 50, "0: 1:a 2: 3:"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newBench(t, nil)
			logs := b.addTopic("t", nil, 1, 1, 1, 1)
			logs[1].add(batchOf('a', 100), batchOf('b', 100))
			logs[2].add(batchOf('c', 100), batchOf('d', 100))
			logs[3].add(batchOf('e', 100))
			request := fetchRequest(0, 0, 0, 0)
			request.MaxBytes = c.total
			for i := range request.Topics[0].Partitions {
				request.Topics[0].Partitions[i].PartitionMaxBytes = c.each
			}
			response := ask[*kmsg.FetchResponse](b.connect(), request)
			same(t, "fetched", fetched(response), c.want)
			same(t, "the last high watermark", response.Topics[0].Partitions[3].HighWatermark, 1)
		})
	}
}

func TestIdlePartitionsOfASessionAreNeitherReadNorSent(t *testing.T) {
	b := newBench(t, nil)
	logs, c := b.addTopic("t", nil, 1, 1, 1), b.connect()
	first := ask[*kmsg.FetchResponse](c, inSession(0, 0, noWait(fetchRequest(0, 0, 0))))
	same(t, "full fetch", fetched(first), "0: 1: 2:")
	id := first.SessionID

	c.send(inSession(id, 1, fetchRequest()))
	c.expectNothing()
	logs[0].add(batchOf('a', 1))
	same(t, "woken", fetched(next[*kmsg.FetchResponse](c)), "0:a")
	same(t, "a reader that has not moved", fetched(ask[*kmsg.FetchResponse](c, inSession(id, 2, fetchRequest()))), "0:a")

	request := inSession(id, 3, fetchRequest(1))
	request.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{TopicID: messages.UUID{1}, Partitions: []int32{1}}}
	c.send(request)
	logs[1].add(batchOf('b', 1))
	c.expectNothing()
	b.kit.Advance(time.Minute)
	same(t, "no news", fetched(next[*kmsg.FetchResponse](c)), "")
	same(t, "reads of the forgotten and the idle partition", [2]int{len(logs[1].reads), len(logs[2].reads)}, [2]int{1, 1})

	byName := inSession(id, 4, fetchRequest())
	byName.Version = 12
	for want, request := range map[*kerr.Error]*kmsg.FetchRequest{
		kerr.InvalidFetchSessionEpoch: inSession(id, 9, fetchRequest()),
		kerr.FetchSessionIDNotFound:   inSession(id^1, 4, fetchRequest()),
		kerr.FetchSessionTopicIDError: byName,
	} {
		same(t, "refusal", fetched(ask[*kmsg.FetchResponse](c, request)), want.Message)
	}
	same(t, "another connection", fetched(ask[*kmsg.FetchResponse](b.connect(), inSession(id, 4, fetchRequest()))), kerr.FetchSessionIDNotFound.Message)
}

func TestASizeLimitStarvesNoPartitionOfASession(t *testing.T) {
	b := newBench(t, nil)
	logs, c := b.addTopic("t", nil, 1, 1, 1), b.connect()
	id := ask[*kmsg.FetchResponse](c, inSession(0, 0, noWait(fetchRequest(0, 0, 0)))).SessionID
	for i, log := range logs {
		log.add(batchOf('a'+byte(i), 1))
	}
	for i, want := range []string{"0:a 1: 2:", "1:b", "2:c", "0:a"} {
		request := inSession(id, int32(i+1), fetchRequest())
		request.MaxBytes = 1
		same(t, "fetched", fetched(ask[*kmsg.FetchResponse](c, request)), want)
	}
}

func TestSessionsAreBoundedAndEndWithTheirConnection(t *testing.T) {
	b := newBench(t, map[string]string{"max.incremental.fetch.session.cache.slots": "1"})
	log, first, second := b.addTopic("t", nil, 1)[0], b.connect(), b.connect()
	gets := func(c *client) bool {
		return ask[*kmsg.FetchResponse](c, inSession(0, 0, noWait(fetchRequest(0)))).SessionID != 0
	}
	same(t, "the first gets a session", gets(first), true)
	same(t, "the second does", gets(second), false)
	same(t, "a follower does", gets(b.connectAs(Origin{Follower: true})), true)
	first.conn.Close()
	same(t, "watch cancelled", log.watches[0].Cancelled(), true)
	same(t, "the second does now", gets(second), true)
}

func TestClosingReleasesWhatAFetchHolds(t *testing.T) {
	for _, reading := range []bool{false, true} {
		b := newBench(t, nil)
		logs, c := b.addTopic("t", nil, 1, 1), b.connect()
		logs[0].add(batchOf('a', 1))
		logs[1].hold = reading
		request := fetchRequest(0, 0)
		request.MinBytes = 1000
		c.send(request)
		same(t, "leases", b.leases.Load(), 1)
		c.conn.Close()
		logs[1].release()
		same(t, "leases after the close", b.leases.Load(), 0)
		c.expectNothing()
	}
}

func TestFollowerFetch(t *testing.T) {
	b := newBench(t, nil)
	log := b.addTopic("t", nil, 1)[0]
	log.lag = 1
	log.add(batchOf('a', 1))
	as := func(request *kmsg.FetchRequest) *kmsg.FetchRequest {
		request.ReplicaID, request.ReplicaState.ID, request.ReplicaState.Epoch = 2, 2, 17
		return request
	}
	for _, version := range []int16{4, 14, 17} {
		request := as(fetchRequest(0))
		request.Version = version
		same(t, "a client", fetched(ask[*kmsg.FetchResponse](b.connect(), request)), "0:CLUSTER_AUTHORIZATION_FAILED")
	}
	same(t, "reads for clients", len(log.reads), 0)

	c := b.connectAs(Origin{Follower: true})
	first := ask[*kmsg.FetchResponse](c, inSession(0, 0, as(fetchRequest(0))))
	same(t, "above the high watermark", fetched(first), "0:a")
	same(t, "follower", *log.reads[0].Follower, messages.Follower{Node: 2, BrokerEpoch: 17})

	c.send(inSession(first.SessionID, 1, as(fetchRequest(1))))
	log.wake()
	c.expectNothing()
	log.change(func() { log.lag = 0 })
	c.expectNothing() // it would go with the next batch
	b.kit.Advance(10 * time.Millisecond)
	same(t, "high watermark, long before max wait", next[*kmsg.FetchResponse](c).Topics[0].Partitions[0].HighWatermark, 1)

	c.send(inSession(first.SessionID, 2, as(fetchRequest())))
	log.change(func() { log.edit = func(r *messages.Records) { r.LogStartOffset = 1 } })
	same(t, "log start, without waiting", next[*kmsg.FetchResponse](c).Topics[0].Partitions[0].LogStartOffset, 1)

	reborn := inSession(first.SessionID, 3, as(noWait(fetchRequest())))
	reborn.ReplicaState.Epoch = 18
	ask[*kmsg.FetchResponse](c, reborn)
	same(t, "broker epoch that the idle replica saw last", log.reads[len(log.reads)-1].Follower.BrokerEpoch, 18)
}

func TestFetchPassesOnWhatReplicasSay(t *testing.T) {
	b := newBench(t, nil)
	logs, c := b.addTopic("t", nil, 1, 1, 1, 2), b.connect()
	logs[0].add(batchOf('a', 1))
	logs[0].edit = func(r *messages.Records) { r.Aborted = []messages.AbortedTransaction{{ProducerID: 5}} }
	logs[1].edit = func(r *messages.Records) { r.Diverging = &messages.EpochEnd{Epoch: 3, EndOffset: 8} }
	request := fetchRequest(0, 0, 5, 0, 0)
	request.IsolationLevel, request.MinBytes = 1, 1<<20
	request.Topics = append(request.Topics, kmsg.FetchRequestTopic{TopicID: messages.UUID{9}, Partitions: request.Topics[0].Partitions[:1]})
	response := ask[*kmsg.FetchResponse](c, request)
	same(t, "fetched", fetched(response), "0:a 1: 2:OFFSET_OUT_OF_RANGE 3:NOT_LEADER_FOR_PARTITION 4:UNKNOWN_TOPIC_OR_PARTITION 0:UNKNOWN_TOPIC_ID")
	partitions := response.Topics[0].Partitions
	same(t, "isolation", logs[0].reads[0].Isolation, messages.ReadCommitted)
	same(t, "aborted producer", partitions[0].AbortedTransactions[0].ProducerID, 5)
	same(t, "diverging offset", partitions[1].DivergingEpoch.EndOffset, 8)
	same(t, "leader", partitions[3].CurrentLeader.LeaderID, 2)
	same(t, "its address", response.Brokers[0].Host, "two")
}

func TestASessionKeepsNoNameThatNoTopicCanHave(t *testing.T) {
	b := newBench(t, nil)
	c := b.connect()
	for _, length := range []int{messages.MaxTopicName + 1, messages.MaxTopicName} {
		request := inSession(0, 0, noWait(fetchRequest(0)))
		request.Version, request.Topics[0].Topic = 12, strings.Repeat("x", length)
		response := ask[*kmsg.FetchResponse](c, request)
		same(t, "answer", fetched(response), "0:UNKNOWN_TOPIC_OR_PARTITION")
		same(t, "has a session", response.SessionID != 0, length == messages.MaxTopicName)
	}
}
