package workload

import (
	"fmt"
	"hash/maphash"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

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
