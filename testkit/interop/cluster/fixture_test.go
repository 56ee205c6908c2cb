//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// fixture is a cluster under test, with ways to look into it and to steer it.
type fixture struct {
	t *testing.T
	*rig.Cluster
}

// client gives a franz-go client that gives up on a frozen broker sooner than by default.
func (s *fixture) client(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.Addrs()...), kgo.MetadataMinAge(100 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.ProduceRequestTimeout(time.Second), kgo.RequestTimeoutOverhead(2 * time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	}, options...)...)
	rig.Check(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// other gives a responsive broker that is none of those named.
func (s *fixture) other(than ...*rig.Broker) *rig.Broker {
	return slices.DeleteFunc(s.Responsive(), func(b *rig.Broker) bool { return slices.Contains(than, b) })[0]
}

// controller waits until the responsive brokers agree that one of them is the controller.
func (s *fixture) controller() (controller *rig.Broker) {
	s.t.Helper()
	rig.Eventually(s.t, "agreement on the controller", func() error {
		var ids []int32
		for _, b := range s.Responsive() {
			metadata, err := b.Metadata()
			if err != nil {
				return err
			}
			ids = append(ids, metadata.ControllerID)
		}
		if id := ids[0]; id > 0 && id == slices.Min(ids) && id == slices.Max(ids) && slices.Contains(s.Responsive(), s.Broker(id)) {
			controller = s.Broker(id)
			return nil
		}
		return fmt.Errorf("they name %v", ids)
	})
	return controller
}

// state gives the partitions of the loaded topic, as one responsive broker sees them.
func (s *fixture) state() []kmsg.MetadataResponseTopicPartition {
	s.t.Helper()
	state, err := s.other().Topic(topic)
	rig.Check(s.t, err)
	return state.Partitions
}

// leader waits until a partition has a leader.
func (s *fixture) leader(topic string, partition int) (leader *rig.Broker) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint("a leader of ", topic, "-", partition), func() error {
		state, err := s.other().Topic(topic)
		if err != nil || state.Partitions[partition].Leader < 0 {
			return errors.Join(err, errors.New("there is none"))
		}
		leader = s.Broker(state.Partitions[partition].Leader)
		return nil
	})
	return leader
}

// awaitISR waits until the ISR of each partition is exactly those brokers, as each of them
// sees it. One broker's view is not enough: after a pause it still shows the ISR from before.
func (s *fixture) awaitISR(members ...*rig.Broker) {
	s.t.Helper()
	want := slices.Sorted(slices.Values(ids(members)))
	rig.Eventually(s.t, fmt.Sprint("an ISR of ", want), func() error {
		for _, b := range members {
			state, err := b.Topic(topic)
			if err != nil {
				return err
			}
			for _, p := range state.Partitions {
				if !slices.Equal(slices.Sorted(slices.Values(p.ISR)), want) {
					return fmt.Errorf("broker %d sees %v in partition %d", b.ID, p.ISR, p.Partition)
				}
			}
		}
		return nil
	})
}

func ids(brokers []*rig.Broker) (ids []int32) {
	for _, b := range brokers {
		ids = append(ids, b.ID)
	}
	return ids
}

// leadFrom assigns the topic to every broker, and makes one the leader of it all.
func (s *fixture) leadFrom(leader *rig.Broker) {
	s.t.Helper()
	replicas := append([]int32{leader.ID}, slices.DeleteFunc(ids(s.Brokers), func(id int32) bool { return id == leader.ID })...)
	var assignments kadm.AlterPartitionAssignmentsReq
	var all kadm.TopicsSet
	for _, p := range s.state() {
		assignments.Assign(topic, p.Partition, replicas)
		all.Add(topic, p.Partition)
	}
	admin := kadm.NewClient(s.client())
	assigned, err := admin.AlterPartitionAssignments(rig.Context(s.t), assignments)
	rig.Check(s.t, errors.Join(err, assigned.Error()))
	s.awaitISR(s.Brokers...)
	rig.Eventually(s.t, fmt.Sprint("broker ", leader.ID, " to lead"), func() error {
		elected, err := admin.ElectLeaders(rig.Context(s.t), kadm.ElectPreferredReplica, all)
		for _, b := range s.Brokers {
			state, stateErr := b.Topic(topic)
			if stateErr != nil || slices.ContainsFunc(state.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader != leader.ID }) {
				return errors.Join(err, stateErr, fmt.Errorf("the election gave %+v", elected))
			}
		}
		return nil
	})
}

// write sends one record straight to a broker, once.
func write(b *rig.Broker, topic string, acks int16, value string) error {
	var builder batch.Builder
	builder.Add(time.Now().UnixMilli(), nil, []byte(value))
	response, err := rig.Request(b.Addr, &kmsg.ProduceRequest{Version: 9, Acks: acks, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: builder.Build()}},
	}}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
}

// visible gives the values that a consumer's first fetch of partition 0 gets.
func visible(b *rig.Broker, topic string) (values []string, err error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1 << 20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID = 12, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := rig.Request(b.Addr, request)
	if err != nil {
		return nil, err
	}
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &response.(*kmsg.FetchResponse).Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	for _, r := range fetched.Records {
		values = append(values, string(r.Value))
	}
	return values, fetched.Err
}

// segments gives a replica's log files, oldest first.
func (s *fixture) segments(b *rig.Broker, topic string, partition int) []string {
	s.t.Helper()
	files, err := filepath.Glob(filepath.Join(b.Dir, fmt.Sprint(topic, "-", partition), "*.log"))
	rig.Check(s.t, err)
	return files
}

// storedLog is the intact batches at the start of a replica's files.
type storedLog struct {
	entries []history.Entry
	end     int64
}

func (s *fixture) stored(b *rig.Broker, topic string, partition int) (log storedLog) {
	s.t.Helper()
	for _, file := range s.segments(b, topic, partition) {
		rest, err := os.ReadFile(file)
		if errors.Is(err, os.ErrNotExist) {
			return log // the broker is cutting its log
		}
		rig.Check(s.t, err)
		for len(rest) > 0 {
			var next batch.Batch
			next, rest, err = batch.Split(rest)
			if err != nil || next.Verify() != nil || next.BaseOffset() != log.end {
				return log
			}
			log.entries = append(log.entries, history.Entry{Offset: log.end, Sum: uint64(crc32.ChecksumIEEE(next))})
			log.end = next.NextOffset()
		}
	}
	return log
}
