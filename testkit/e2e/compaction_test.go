package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// offerOffset opens a transaction that holds an offset for the group "relay".
func offerOffset(t *testing.T, client *kgo.Client, id int64, epoch int16, offset int64) {
	t.Helper()
	at := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	at.Offset = offset
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.Group, request.ProducerID, request.ProducerEpoch = "relay", "relay", id, epoch
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{at}}}
	response := must(request.RequestWith(bounded(t), client))(t)
	rig.Check(t, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
}

func TestInternalTopicsStaySmallAndLoadAfterCompaction(t *testing.T) {
	const segment = 2000
	options := []testkit.Option{testkit.Setting("log.cleaner.backoff.ms", "10"), testkit.Setting("log.cleaner.delete.retention.ms", "10"),
		testkit.Setting("log.cleaner.min.cleanable.ratio", "0.01")}
	for _, prefix := range []string{"offsets.topic.", "transaction.state.log."} {
		options = append(options, testkit.Setting(prefix+"num.partitions", "1"), testkit.Setting(prefix+"segment.bytes", fmt.Sprint(segment)))
	}
	c := start(t, 1, options...)
	c.CreateTopic("orders", 1)
	client := connect(t, c, upTo(kmsg.TxnOffsetCommit, 5))
	adm := kadm.NewClient(client)

	// These are written first, so they lie in what is compacted again and again.
	var once kadm.Offsets
	once.AddOffset("orders", 0, 7, -1)
	for _, group := range []string{"kept", "deleted"} {
		rig.Check(t, adm.CommitAllOffsets(bounded(t), group, once))
	}
	must(adm.DeleteGroup(bounded(t), "deleted"))(t)
	beat := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	beat.Group, beat.MemberID, beat.RebalanceTimeoutMillis = "members", "first", 60_000
	beat.SubscribedTopicNames, beat.Topics = []string{"orders"}, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	joined := must(beat.RequestWith(bounded(t), client))(t)

	granted := must((&kmsg.InitProducerIDRequest{TransactionalID: new("relay"), TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1}).RequestWith(bounded(t), client))(t)
	id, epoch := granted.ProducerID, granted.ProducerEpoch
	end := func(commit bool) {
		ended := must((&kmsg.EndTxnRequest{TransactionalID: "relay", ProducerID: id, ProducerEpoch: epoch, Commit: commit}).RequestWith(bounded(t), client))(t)
		rig.Check(t, kerr.ErrorForCode(ended.ErrorCode))
		epoch = ended.ProducerEpoch
	}
	// The last to commit is 249, and aborted ones follow it through several segments.
	for offset := range int64(300) {
		offerOffset(t, client, id, epoch, offset)
		end(offset%2 == 1 && offset < 250)
	}
	offerOffset(t, client, id, epoch, 1000)

	rig.Eventually(t, "the internal topics to shrink", func() (err error) {
		dirs := must(adm.DescribeBrokerLogDirs(bounded(t), 1, nil))(t)
		seen := 0
		dirs.EachPartition(func(p kadm.DescribedLogDirPartition) {
			if coordination.IsInternalTopic(p.Topic) {
				seen++
				if p.Size > 3*segment {
					err = fmt.Errorf("%s has %d bytes", p.Topic, p.Size)
				}
			}
		})
		equal(t, "internal partitions", []int{seen}, []int{2})
		return err
	})
	c.Broker(1).Kill()
	c.Broker(1).Restart()
	// franz-go does not repeat a coordinator lookup that finds no leader, or a connection to the dead process.
	awaitLeading(t, c.Broker(1), coordination.Groups.Topic, 0)
	awaitLeading(t, c.Broker(1), coordination.Transactions.Topic, 0)
	client = connect(t, c, upTo(kmsg.TxnOffsetCommit, 5))
	adm = kadm.NewClient(client)

	committed := func(group string) int64 {
		if found, ok := must(adm.FetchOffsets(bounded(t), group))(t).Lookup("orders", 0); ok {
			return found.At
		}
		return -1
	}
	equal(t, "offsets", []int64{committed("kept"), committed("deleted"), committed("relay")}, []int64{7, -1, 249})
	beat.MemberEpoch = joined.MemberEpoch
	if again := must(beat.RequestWith(bounded(t), client))(t); again.ErrorCode != 0 || again.MemberEpoch != joined.MemberEpoch || len(again.Assignment.Topics) != 1 {
		t.Fatalf("the member's heartbeat got %+v, want epoch %d and its partition", again, joined.MemberEpoch)
	}
	end(true)
	rig.Eventually(t, "the open transaction's offset", func() error {
		if at := committed("relay"); at != 1000 {
			return fmt.Errorf("it is %d", at)
		}
		return nil
	})
}

func upTo(key kmsg.Key, version int16) kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(key.Int16(), version)
	return kgo.MaxVersions(versions)
}
