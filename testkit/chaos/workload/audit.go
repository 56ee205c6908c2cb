package workload

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// Topics returns every topic that the workload uses, the internal ones too.
func Topics() []string {
	return []string{orders, ledger, stock, "__consumer_offsets", "__transaction_state"}
}

// InSync returns nil if, by this broker's own metadata, every partition has a
// leader and all its replicas in sync.
func InSync(b *rig.Broker) error {
	metadata, err := b.Metadata(Topics()...)
	if err != nil {
		return err
	}
	for _, topic := range metadata.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return fmt.Errorf("%s: %w", *topic.Topic, err)
		}
		for _, p := range topic.Partitions {
			if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("broker %d says that %s-%d has leader %d and ISR %v", b.ID, *topic.Topic, p.Partition, p.Leader, p.ISR)
			}
		}
	}
	return nil
}

// AwaitRecovery waits for progress and full ISRs. No fault may be in force.
func (l *Load) AwaitRecovery() {
	l.t.Helper()
	l.AwaitProgress()
	l.awaitInSync()
}

func (l *Load) awaitInSync() {
	l.t.Helper()
	for _, b := range l.cluster.Brokers {
		l.await("full ISRs", func() error { return InSync(b) })
	}
}

// Audit ends a run whose faults have healed. The cluster must recover and every
// consumer must reach the end. Then it reads the topics afresh, stops the brokers,
// compares their files, and has the history judged.
func (l *Load) Audit() history.Report {
	l.t.Helper()
	l.History.Healed()
	l.AwaitRecovery()
	l.writers.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 3*rig.Patience)
	defer cancel()

	last := l.writeLast(ctx)
	for _, tail := range l.tails {
		l.await("the "+tail.name+" to reach the end", func() error {
			for _, p := range l.partitionsOf(tail.topics...) {
				if at := tail.at(p.TopicPartition); at <= last[p.TopicPartition] {
					return fmt.Errorf("it is at offset %d of %s-%d, which goes on to %d", at, p.Topic, p.Partition, last[p.TopicPartition])
				}
			}
			return nil
		})
	}
	l.readers.stop()
	l.auditOffsets(ctx)
	l.auditProtocol()

	records := l.readAll(ctx, last)
	l.awaitInSync()
	var ends kadm.ListedOffsets
	l.await("each last stable offset to reach its high watermark", func() (err error) {
		ends, err = l.stableEnds(ctx)
		return err
	})
	for _, p := range l.partitionsOf(orders, ledger, stock) {
		// The waits above have shown the ISR to be full and the whole log to be stable.
		end, replicas := ends[p.Topic][p.Partition].Offset, len(l.cluster.Brokers)
		p.history.Final(records[p.TopicPartition], history.End{LastStable: end, HighWatermark: end, Replicas: replicas, InSync: replicas})
	}

	for _, b := range l.cluster.Brokers {
		if err := b.Stop(); err != nil {
			l.t.Errorf("broker %d did not stop cleanly: %v", b.ID, err)
		}
		for line := range strings.Lines(b.Log()) {
			if strings.Contains(line, stage.PanicMessage) || strings.Contains(line, kafkaapi.PanicMessage) || strings.Contains(line, "DATA RACE") {
				l.t.Errorf("broker %d logged: %s", b.ID, line)
			}
		}
	}
	ends.Each(l.compareReplicas)
	rig.Check(l.t, l.Err())
	return l.History.Check()
}

// writeLast ends each partition with a record that every consumer must come to, and returns its offset.
func (l *Load) writeLast(ctx context.Context) map[client.TopicPartition]int64 {
	l.t.Helper()
	c, err := l.config.Client.Producer(ProducerConfig{Connection: l.connection("auditor"), Codec: "none"})
	rig.Check(l.t, err)
	defer c.Close()
	producer, last := l.History.Producer("auditor", history.Idempotent), map[client.TopicPartition]int64{}
	for _, p := range l.partitionsOf(orders, ledger, stock) {
		value := producer.Send(p.history, 0)
		c.Send(newRecord(p, 0, value), func(offset int64, err error) {
			if err != nil {
				l.fail("auditor", err)
				return
			}
			l.acknowledge(p, value, offset)
			last[p.TopicPartition] = offset
		})
		rig.Check(l.t, errors.Join(c.Flush(ctx), l.Err()))
	}
	return last
}

// readAll always uses franz-go, so that a client under test is not its own judge.
func (l *Load) readAll(ctx context.Context, last map[client.TopicPartition]int64) map[client.TopicPartition][]history.Record {
	l.t.Helper()
	c, err := Franz{}.Consumer(ConsumerConfig{Connection: l.connection("auditor"), Topics: []string{orders, ledger, stock}, ReadCommitted: true})
	rig.Check(l.t, err)
	defer c.Close()
	all := map[client.TopicPartition][]history.Record{}
	for unfinished := len(last); unfinished > 0; {
		records, err := c.Poll(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil {
			l.t.Fatalf("read the topics afresh, with %d partitions to go: %v", unfinished, err)
		}
		for _, r := range records {
			all[r.TopicPartition] = append(all[r.TopicPartition], l.seen(r))
			if r.Offset == last[r.TopicPartition] {
				unfinished--
			}
		}
	}
	return all
}

// stableEnds returns the high watermarks, if no transaction is open below them.
func (l *Load) stableEnds(ctx context.Context) (kadm.ListedOffsets, error) {
	ends, err := l.admin.ListEndOffsets(ctx, Topics()...)
	if err = errors.Join(err, ends.Error()); err != nil {
		return nil, err
	}
	stable, err := l.admin.ListCommittedOffsets(ctx, Topics()...)
	if err = errors.Join(err, stable.Error()); err != nil {
		return nil, err
	}
	ends.Each(func(end kadm.ListedOffset) {
		if at := stable[end.Topic][end.Partition].Offset; at < end.Offset {
			err = fmt.Errorf("that of %s-%d stands at %d, below %d", end.Topic, end.Partition, at, end.Offset)
		}
	})
	return ends, err
}

// auditProtocol notices a client that has quietly fallen back to the classic protocol.
func (l *Load) auditProtocol() {
	l.t.Helper()
	request := kmsg.NewPtrListGroupsRequest()
	request.Version, request.TypesFilter = 5, []string{"consumer"}
	l.await("a group on the KIP-848 protocol", func() error {
		for _, b := range l.cluster.Brokers {
			if response, err := rig.Request(b.Addr, request); err == nil && len(response.(*kmsg.ListGroupsResponse).Groups) > 0 {
				return nil
			}
		}
		return errors.New("no broker lists one")
	})
}

// namedGroup is a group whose offsets are audited. Most commit only once, because a busy group would hide a
// lost commit under its next one. They are audited at the end, since during faults a deposed coordinator may
// still answer.
type namedGroup struct {
	name    string
	history *history.Group
}

func (l *Load) commitOnce(ctx context.Context, _ *rand.Rand) {
	name, p := fmt.Sprint("mark-", len(l.oneTimeGroups)), l.partitions[orders][0]
	group, offset := l.History.Group(name, history.Settings{MinISR: minISR}), int64(len(l.oneTimeGroups))
	l.oneTimeGroups = append(l.oneTimeGroups, namedGroup{name, group})

	commit := group.Commit(p.history, offset, nil)
	var offsets kadm.Offsets
	offsets.AddOffset(p.Topic, p.Partition, offset, -1)
	attempt, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	if l.admin.CommitAllOffsets(attempt, name, offsets) == nil {
		commit.Acknowledge()
		l.count("offset commits, one-time groups")
	}
	sleep(ctx, 2*pace)
}

// auditOffsets fetches what every group has committed.
func (l *Load) auditOffsets(ctx context.Context) {
	l.t.Helper()
	groups := slices.Clone(l.oneTimeGroups)
	for _, g := range l.groups {
		groups = append(groups, namedGroup{g.name, g.history})
	}
	for chunk := range slices.Chunk(groups, 200) {
		var names []string
		for _, g := range chunk {
			names = append(names, g.name)
		}
		asked := l.History.Now()
		var fetched kadm.FetchOffsetsResponses
		l.await("the committed offsets", func() (err error) {
			fetched = l.admin.FetchManyOffsets(kadm.RequireStable(ctx), names...)
			for _, response := range fetched {
				err = errors.Join(err, response.Err, response.Fetched.Error())
			}
			return err
		})
		for _, g := range chunk {
			for _, p := range l.partitionsOf(orders, ledger, stock) {
				offset := int64(-1)
				if found, ok := fetched[g.name].Fetched.Lookup(p.Topic, p.Partition); ok {
					offset = found.At
				}
				g.history.Fetched(p.history, offset, asked)
			}
		}
	}
}

// Segments returns a replica's log files, oldest first.
func Segments(b *rig.Broker, folder string) ([]string, error) {
	return filepath.Glob(filepath.Join(b.Dir, folder, "*.log"))
}

// compareReplicas compares the stopped brokers' copies of a partition.
func (l *Load) compareReplicas(end kadm.ListedOffset) {
	l.t.Helper()
	name := fmt.Sprint(end.Topic, "-", end.Partition)
	var replicas []history.Replica
	for _, b := range l.cluster.Brokers {
		entries, next, err := readReplica(b, name)
		if err == nil && next < end.Offset {
			err = fmt.Errorf("it is in sync, yet ends at offset %d, below the high watermark %d", next, end.Offset)
		}
		if err != nil {
			l.t.Errorf("%s on broker %d: %v", name, b.ID, err)
		}
		replicas = append(replicas, history.Replica{Node: b.ID, HighWatermark: end.Offset, Entries: entries})
	}
	if partitions, ours := l.partitions[end.Topic]; ours {
		partitions[end.Partition].history.Compare(replicas...)
		return
	}
	internal := l.History.Partition(name, history.Settings{MinISR: minISR, Compacted: true})
	internal.Compare(replicas...)
	internal.Deleted() // No client wrote to it, so there is nothing else to judge.
}

var sumSeed = maphash.MakeSeed()

// readReplica returns an entry for each record, since compaction rewrites batches, and the log end offset.
func readReplica(b *rig.Broker, folder string) (entries []history.Entry, next int64, err error) {
	type content struct {
		producer, timestamp int64
		leaderEpoch         int32
		key, value          string
	}
	files, err := Segments(b, folder)
	if err != nil {
		return nil, 0, err
	}
	for _, file := range files {
		rest, err := os.ReadFile(file)
		for err == nil && len(rest) > 0 {
			var one batch.Batch
			if one, rest, err = batch.Split(rest); err != nil {
				break
			}
			if err = one.Verify(); err != nil {
				break
			}
			if one.BaseOffset() < next {
				err = fmt.Errorf("a batch at offset %d follows one that ends before %d", one.BaseOffset(), next)
				break
			}
			next = one.NextOffset()
			err = one.Each(func(r *batch.Record) bool {
				sum := maphash.Comparable(sumSeed, content{one.ProducerID(), r.Timestamp, one.LeaderEpoch(), string(r.Key), string(r.Value)})
				entries = append(entries, history.Entry{
					Offset: r.Offset, Sum: sum, Key: maphash.Bytes(sumSeed, r.Key), Lasting: r.Value != nil && !one.IsTransactional(),
				})
				return true
			})
		}
		if err != nil {
			return entries, next, fmt.Errorf("%s: %w", file, err)
		}
	}
	return entries, next, nil
}
