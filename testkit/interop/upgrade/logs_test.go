//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// storeTrimmedLog writes a log of several segments, and deletes its first records.
func (s *fixture) storeTrimmedLog() item {
	const topic, deleted, sought = "trimmed", 25, 40
	s.createTopic(topic, "internal.segment.bytes=1024")
	producer, values, start := s.client(), numbered("record ", 60), time.Now().Add(-time.Hour)
	for i, value := range values {
		record := &kgo.Record{Topic: topic, Value: []byte(value), Timestamp: start.Add(time.Duration(i) * time.Second)}
		rig.Check(s.t, producer.ProduceSync(rig.Context(s.t), record).FirstErr())
	}
	var before kadm.Offsets
	before.AddOffset(topic, 0, deleted, -1)
	rig.Eventually(s.t, "the deletion of records", func() error {
		answers, err := s.admin.DeleteRecords(rig.Context(s.t), before)
		return errors.Join(err, answers.Error())
	})

	return item{check: func() error {
		found, err := s.admin.ListOffsetsAfterMilli(rig.Context(s.t), start.Add(sought*time.Second).UnixMilli(), topic)
		return errors.Join(err, same("the offset found by time", sought, found[topic][0].Offset), s.holds(topic, values[deleted:]...))
	}}
}

// storeCompactedLog has the release compact a log, and then today's code.
func (s *fixture) storeCompactedLog() item {
	const topic = "compacted"
	s.createTopic(topic, "cleanup.policy=compact", "internal.segment.bytes=1024", "min.cleanable.dirty.ratio=0")
	producer, want := s.client(), map[string]string{}
	put := func(key string, value []byte) int64 {
		record, err := producer.ProduceSync(rig.Context(s.t), &kgo.Record{Topic: topic, Key: []byte(key), Value: value}).First()
		rig.Check(s.t, err)
		want[key] = string(value)
		return record.Offset
	}
	// overwrite waits until compaction has removed the first of many values of a key.
	overwrite := func() {
		first := put("hot", []byte("first"))
		for _, value := range numbered("value ", 40) {
			put("hot", []byte(value))
		}
		rig.Eventually(s.t, "compaction", func() error {
			records, err := s.read(topic)
			for _, r := range records {
				if r.Offset == first {
					return fmt.Errorf("offset %d is still there", first)
				}
			}
			return err
		})
	}
	check := func() error {
		records, err := s.read(topic)
		got := map[string]string{}
		for _, r := range records {
			got[string(r.Key)] = string(r.Value)
		}
		return errors.Join(err, same("the last value of each key", want, got))
	}

	put("cold", []byte("written once"))
	put("deleted", []byte("must not come back"))
	put("deleted", nil)
	overwrite()
	return item{check: check, resume: func() {
		overwrite()
		rig.Check(s.t, check())
	}}
}

// storeSequences leaves an idempotent producer that retries its last batch after every restart.
func (s *fixture) storeSequences() item {
	const topic = "idempotent"
	s.createTopic(topic, "internal.segment.bytes=1024")
	id, epoch, err := s.client().ProducerID(rig.Context(s.t))
	rig.Check(s.t, err)
	values := numbered("sequence ", 4)
	send := func(sequence int32) error {
		state, err := s.Brokers[0].Topic(topic)
		if err != nil || state.Partitions[0].Leader < 0 {
			return errors.Join(err, errors.New(topic+" has no leader"))
		}
		builder := batch.Builder{Producer: &batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}}
		builder.Add(time.Now().UnixMilli(), nil, []byte(values[sequence]))
		response, err := rig.Request(s.Broker(state.Partitions[0].Leader).Addr, &kmsg.ProduceRequest{
			Version: 9, Acks: -1, TimeoutMillis: 10_000,
			Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: builder.Build()}}}},
		})
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
	}
	for sequence := range int32(3) {
		rig.Eventually(s.t, "an idempotent write", func() error { return send(sequence) })
	}
	// These roll the segment, so that the sequences must come from a stored snapshot of the producers.
	padding := numbered("padding ", 30)
	s.write(s.client(), topic, padding...)
	stored := slices.Concat(values[:3], padding)

	return item{
		check: func() error { return errors.Join(send(2), s.holds(topic, stored...)) },
		resume: func() {
			rig.Eventually(s.t, "the next sequence", func() error { return send(3) })
			rig.Check(s.t, s.holds(topic, append(stored, values[3])...))
			if next, _, err := s.client().ProducerID(rig.Context(s.t)); err != nil || next <= id {
				s.t.Errorf("after producer ID %d came %d: %v", id, next, err)
			}
		},
	}
}

// storeTransactions leaves a committed and an aborted transaction, and two open ones.
// One of those has offsets in it.
func (s *fixture) storeTransactions() item {
	const topic, group = "transactional", "transactional-group"
	s.createTopic(topic, "internal.segment.bytes=1024")
	begin := func(id string, values []string) *kgo.Client {
		producer := s.client(kgo.TransactionalID(id), kgo.TransactionTimeout(15*time.Minute))
		rig.Check(s.t, producer.BeginTransaction())
		s.write(producer, topic, values...)
		return producer
	}
	committed, late := numbered("committed ", 15), numbered("committed after the upgrade ", 15)
	rig.Check(s.t, begin("aborted", numbered("aborted ", 15)).EndTransaction(rig.Context(s.t), kgo.TryAbort))
	rig.Check(s.t, begin("committed", committed).EndTransaction(rig.Context(s.t), kgo.TryCommit))
	open := begin("open", late)
	begin("abandoned", numbered("abandoned ", 15))

	id, epoch, err := open.ProducerID(rig.Context(s.t))
	rig.Check(s.t, err)
	rig.Eventually(s.t, "an offset in the open transaction", func() error {
		request := kmsg.NewPtrTxnOffsetCommitRequest()
		request.TransactionalID, request.Group, request.ProducerID, request.ProducerEpoch = "open", group, id, epoch
		request.Version, request.Topics = 5, []kmsg.TxnOffsetCommitRequestTopic{
			{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: -1}}},
		}
		coordinator := s.admin.FindGroupCoordinators(rig.Context(s.t), group)[group]
		if coordinator.Err != nil {
			return coordinator.Err
		}
		response, err := rig.Request(s.Broker(coordinator.NodeID).Addr, request)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.(*kmsg.TxnOffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
	})

	return item{
		check: func() error {
			described, err := s.admin.DescribeTransactions(rig.Context(s.t), "aborted", "committed", "open", "abandoned")
			states := map[string]string{}
			for id, transaction := range described {
				states[id] = transaction.State
			}
			want := map[string]string{"aborted": "CompleteAbort", "committed": "CompleteCommit", "open": "Ongoing", "abandoned": "Ongoing"}
			return errors.Join(err, same("the transactions", want, states), s.holds(topic, committed...), s.committed(group, topic, -1))
		},
		resume: func() {
			rig.Check(s.t, open.EndTransaction(rig.Context(s.t), kgo.TryCommit))
			// A successor fences the abandoned transaction.
			rig.Check(s.t, begin("abandoned", []string{"successor"}).EndTransaction(rig.Context(s.t), kgo.TryCommit))
			rig.Eventually(s.t, "the end of the open transactions", func() error {
				return errors.Join(s.holds(topic, slices.Concat(committed, late, []string{"successor"})...), s.committed(group, topic, 7))
			})
		},
	}
}

// storeGroups leaves an empty group of each protocol, halfway through a topic. The load has groups with members.
func (s *fixture) storeGroups() item {
	const topic = "grouped"
	s.createTopic(topic)
	s.write(s.client(), topic, numbered("record ", 10)...)
	protocols := map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}}
	// consume joins each group, reads five records from an offset, commits and leaves.
	consume := func(from int64) {
		for group, options := range protocols {
			member := s.client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())...)
			for want := from; want < from+5; want++ {
				fetches := member.PollRecords(rig.Context(s.t), 1)
				rig.Check(s.t, fetches.Err())
				rig.Check(s.t, same("the next offset of group "+group, want, fetches.Records()[0].Offset))
			}
			rig.Check(s.t, member.CommitUncommittedOffsets(rig.Context(s.t)))
			member.Close()
		}
	}
	consume(0)
	return item{
		check: func() error {
			listed, err := s.admin.ListGroups(rig.Context(s.t))
			for group := range protocols {
				err = errors.Join(err, same("the protocol of a group", group, strings.ToLower(listed[group].GroupType)), s.committed(group, topic, 5))
			}
			return err
		},
		resume: func() { consume(5) },
	}
}

// committed returns nil if that is a group's offset in a topic's only partition. -1 is none.
func (s *fixture) committed(group, topic string, want int64) error {
	offsets, err := s.admin.FetchOffsetsForTopics(rig.Context(s.t), group, topic)
	return errors.Join(err, offsets.Error(), same("the offset of group "+group, want, offsets[topic][0].At))
}
