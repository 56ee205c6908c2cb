//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// numbered gives the lines that a topic holds from one offset up to another: each record is its offset.
func numbered(from, to int) string {
	var lines strings.Builder
	for ; from < to; from++ {
		fmt.Fprintln(&lines, from)
	}
	return lines.String()
}

// writeNumbered writes those records to partition 0, ten to a batch.
func (s *fixture) writeNumbered(name string, from, to int) {
	s.t.Helper()
	producer := s.client(kgo.DefaultProduceTopic(name), kgo.ManualFlushing(), kgo.DisableIdempotentWrite(),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	for offset := from; offset < to; offset++ {
		producer.Produce(rig.Context(s.t), kgo.KeyStringRecord("key", strconv.Itoa(offset)), func(_ *kgo.Record, err error) {
			if err != nil {
				s.t.Errorf("write offset %d: %v", offset, err)
			}
		})
		if offset%10 == 9 || offset == to-1 {
			rig.Check(s.t, producer.Flush(rig.Context(s.t)))
		}
	}
}

// wantNumbered has the command line read a topic to its end.
func (s *fixture) wantNumbered(name, want string) {
	s.t.Helper()
	if got := rig.Output(s.t, "", rig.TroupePath(s.t), "consume", name, "--until-end", "-b", s.other().Addr); got != want {
		s.t.Fatalf("%s gave %q, want %q", name, got, want)
	}
}

// flipInBatch inverts one bit of a replica's first segment, at a position within its nth batch.
func (s *fixture) flipInBatch(b *rig.Broker, name string, n, position int) {
	s.t.Helper()
	path := s.segments(b, name, 0)[0]
	data, err := os.ReadFile(path)
	rig.Check(s.t, err)
	for rest := data; n > 0; n-- {
		var passed batch.Batch
		passed, rest, err = batch.Split(rest)
		rig.Check(s.t, err)
		position += len(passed)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	rig.Check(s.t, err)
	_, err = file.WriteAt([]byte{data[position] ^ 0x10}, int64(position))
	rig.Check(s.t, errors.Join(err, file.Close()))
}

// awaitHealed waits until a replica that found damage is in sync again, with the same batches as every other.
func (s *fixture) awaitHealed(victim *rig.Broker, name string) {
	s.t.Helper()
	victim.AwaitLog(s.segmentZero(victim, name) + " is damaged")
	victim.Await("its log to heal", func() error {
		healed, sound := s.stored(victim, name, 0), s.stored(s.leader(name, 0), name, 0)
		if s.leader(name, 0) == victim || !slices.Equal(healed.entries, sound.entries) {
			return fmt.Errorf("it is intact up to offset %d of %d", healed.end, sound.end)
		}
		return nil
	})
	s.AwaitInSync(name)
}

func (s *fixture) segmentZero(b *rig.Broker, name string) string {
	return filepath.Join(b.Dir, name+"-0", "00000000000000000000.log")
}

// startThree starts a cluster for a parallel test. Its first scrub is half an hour away, so only a reader can find damage.
func startThree(t *testing.T, settings ...string) *fixture {
	t.Parallel()
	return &fixture{t, rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3, Settings: append(settings, "auto.leader.rebalance.enable=false")})}
}

func TestAConsumerGetsPastAFlippedBitAndTheReplicaHeals(t *testing.T) {
	s := startThree(t)
	for field, position := range map[string]int{"offset": 2, "length": 9, "epoch": 14, "last-offset": 24, "body": 70} {
		for reader, read := range map[string]func(name string){
			"troupe": func(name string) { s.wantNumbered(name, numbered(0, 100)) },
			"kgo": func(name string) {
				for i, r := range s.pollRecords(name, 100) {
					if r.Offset != int64(i) || string(r.Value) != strconv.Itoa(i) {
						t.Fatalf("%s: record %d is %q at offset %d", name, i, r.Value, r.Offset)
					}
				}
			},
		} {
			name := field + "." + reader
			s.CreateTopic(name, 1, 3, "min.insync.replicas=2")
			s.writeNumbered(name, 0, 100)
			leader := s.leader(name, 0)
			s.flipInBatch(leader, name, 4, position)
			read(name)
			s.awaitHealed(leader, name)
		}
	}
}

// pollRecords reads with a Kafka client, which must see no error.
func (s *fixture) pollRecords(name string, count int) (records []*kgo.Record) {
	s.t.Helper()
	consumer := s.client(kgo.ConsumeTopics(name))
	for ctx := rig.Context(s.t); len(records) < count; {
		fetches := consumer.PollFetches(ctx)
		rig.Check(s.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func TestANewFollowerGetsPastAFlippedBit(t *testing.T) {
	s := startThree(t)
	s.CreateTopic(topic, 1, 3, "min.insync.replicas=2")
	s.writeNumbered(topic, 0, 100)
	leader := s.leader(topic, 0)
	follower := s.other(leader)
	rig.Check(t, follower.Stop())
	follower.Wipe()
	s.flipInBatch(leader, topic, 4, 70)
	follower.Start()
	s.awaitHealed(leader, topic)
	s.wantNumbered(topic, numbered(0, 100))
}

func TestAFlippedBitInAnIndexSkipsNoRecord(t *testing.T) {
	s := startThree(t)
	s.CreateTopic(topic, 1, 3, "index.interval.bytes=1", "internal.segment.bytes=1500")
	s.writeNumbered(topic, 0, 100)
	leader := s.leader(topic, 0)
	for _, suffix := range []string{".index", ".timeindex"} {
		path := strings.TrimSuffix(s.segmentZero(leader, topic), ".log") + suffix
		leader.Await("the index to be written", func() error {
			if data, err := os.ReadFile(path); len(data) == 0 {
				return errors.Join(err, errors.New("it is empty"))
			}
			return nil
		})
		flipByte(t, path, 3)
	}
	s.wantNumbered(topic, numbered(0, 100))
	if got := rig.Output(t, "", rig.TroupePath(t), "consume", topic, "--since", "1h", "--until-end", "-b", leader.Addr); got != numbered(0, 100) {
		t.Fatalf("a read by time gave %q", got)
	}
	leader.AwaitLog("the index does not match its checksum")
	s.AwaitInSync(topic)
}

func TestCoordinatorsGetPastAFlippedBit(t *testing.T) {
	s := startThree(t, "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
	s.CreateTopic(topic, 1, 3)
	admin := kadm.NewClient(s.client())
	transact := func(value int) {
		producer := s.client(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic(topic))
		rig.Check(t, producer.BeginTransaction())
		rig.Check(t, producer.ProduceSync(rig.Context(s.t), kgo.StringRecord(strconv.Itoa(value))).FirstErr())
		rig.Check(t, producer.EndTransaction(rig.Context(s.t), kgo.TryCommit))
	}
	transact(0)
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 1, -1)
	rig.Check(t, admin.CommitAllOffsets(rig.Context(s.t), "readers", offsets))

	// A coordinator reads its log when it takes over. So the replica that is next in line gets the flip.
	for _, name := range []string{"__consumer_offsets", "__transaction_state"} {
		s.AwaitInSync(name)
		leader := s.leader(name, 0)
		state, err := leader.Topic(name)
		rig.Check(t, err)
		victim := s.Broker(slices.DeleteFunc(state.Partitions[0].Replicas, func(id int32) bool { return id == leader.ID })[0])
		s.flipInBatch(victim, name, 0, 70)
		rig.Check(t, leader.Stop())
		victim.AwaitLog(s.segmentZero(victim, name) + " is damaged")
		leader.Start()
		s.awaitHealed(victim, name)
		if strings.Contains(victim.Log(), "load the coordinator's log") {
			t.Errorf("the coordinator of %s crashed", name)
		}
	}
	committed, err := admin.FetchOffsets(rig.Context(s.t), "readers")
	rig.Check(t, err)
	if committed[topic][0].At != 1 {
		t.Fatalf("the group has %+v", committed)
	}
	transact(1)
	s.wantNumbered(topic, numbered(0, 2))
}

func TestNoCommandSucceedsOnTheDamagedOnlyCopy(t *testing.T) {
	t.Parallel()
	s := &fixture{t, rig.StartTroupe(t, rig.TroupeConfig{})}
	b := s.Brokers[0]
	for name, command := range map[string][]string{"consumed": {"consume", "--until-end"}, "exported": {"export", "--out", t.TempDir()}} {
		s.CreateTopic(name, 1, 1)
		s.writeNumbered(name, 0, 10)
		s.flipInBatch(b, name, 0, 2)
		if out, _, err := rig.Exec("", append([]string{rig.TroupePath(t), command[0], name, "-b", b.Addr, "--timeout", "2s"}, command[1:]...)...); err == nil {
			t.Fatalf("%v succeeded, with %q", command, out)
		}
		b.AwaitLog(s.segmentZero(b, name) + " is damaged")
		s.flipInBatch(b, name, 0, 2)
	}
	// With the files as they were, nothing is lost.
	b.Kill()
	b.Start()
	s.wantNumbered("consumed", numbered(0, 10))
	s.wantNumbered("exported", numbered(0, 10))
}
