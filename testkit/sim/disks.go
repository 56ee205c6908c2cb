package sim

import (
	"cmp"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/history"
)

// batchID names a batch in every copy of a log.
type batchID struct {
	epoch      int32
	lastOffset int64
}

func (a batchID) compare(b batchID) int {
	return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.lastOffset, b.lastOffset))
}

func folderOf(p namedPartition) string { return path.Join(dataDir, p.String()) }

// batchesIn lists the intact batches below a folder, in order. written says that
// the log has or once had records.
func (b *broker) batchesIn(folder string) (ids []batchID, written bool) {
	for _, file := range b.disk.Files() {
		name, isLog := strings.CutSuffix(file.Path, ".log")
		if !isLog || !strings.HasPrefix(name, folder+"/") {
			continue
		}
		written = written || file.Size > 0 || strings.Trim(path.Base(name), "0") != ""
		next, rest, err := batch.Split(b.disk.Contents(file.Path))
		for ; err == nil && next.Verify() == nil; next, rest, err = batch.Split(rest) {
			ids = append(ids, batchID{next.LeaderEpoch(), next.LastOffset()})
		}
	}
	return ids, written
}

// fullyCopied reports whether, for each of the broker's partitions, the newest log among the other replicas holds
// all that the broker's does.
func (b *broker) fullyCopied() bool {
	for _, p := range b.hosted() {
		own, written := b.batchesIn(folderOf(p))
		if !written {
			continue
		}
		var newest []batchID
		for _, node := range p.Replicas {
			ids, _ := b.broker(node).batchesIn(folderOf(p))
			if node != b.id && len(ids) > 0 && (newest == nil || ids[len(ids)-1].compare(newest[len(newest)-1]) > 0) {
				newest = ids
			}
		}
		if len(own) == 0 || !slices.Contains(newest, own[len(own)-1]) {
			return false
		}
	}
	return true
}

// aloneInSync reports whether the broker has records of a partition that no other running broker could lead.
func (b *broker) aloneInSync() bool {
	another := func(node messages.NodeID) bool {
		// One that has been told to stop is about to leave the ISR.
		return node != b.id && b.broker(node).registered() && !b.broker(node).proc.leaving
	}
	return slices.ContainsFunc(b.hosted(), func(p namedPartition) bool {
		_, written := b.batchesIn(folderOf(p))
		return written && !slices.ContainsFunc(p.ISR, another)
	})
}

// recordBatchesAtStart remembers the batches that a starting broker finds. The broker cannot tell which are
// committed, so recovery must keep them all. The check is off when retention, compaction or a fault may remove
// batches.
func (b *broker) recordBatchesAtStart() {
	if t := b.plan.Topics[0]; t.Compacted || t.Retention || b.plan.Admin || b.plan.BitFlips || b.interrupted {
		return
	}
	for _, p := range b.hosted() {
		if p.topic == b.plan.Topics[0].Name {
			ids, _ := b.batchesIn(folderOf(p))
			b.batchesAtStart[p.String()] = append(b.batchesAtStart[p.String()], ids...)
		}
	}
}

// checkBatchesAtStart looks for each of those batches in its log, or among what was set aside.
func (b *broker) checkBatchesAtStart() {
	for _, name := range slices.Sorted(maps.Keys(b.batchesAtStart)) {
		kept, _ := b.batchesIn(path.Join(dataDir, name))
		aside, _ := b.batchesIn(path.Join(dataDir, setaside.Folder, name))
		for _, id := range b.batchesAtStart[name] {
			if !slices.Contains(kept, id) && !slices.Contains(aside, id) {
				b.Fail("%s destroyed offset %d of %s, of leader epoch %d, and did not set it aside", b.name, id.lastOffset, name, id.epoch)
			}
		}
	}
}

// compareDisks reads the segment files without the broker's help.
func (w *world) compareDisks(image *metadata.Image, states map[replicaID]messages.ReplicaState) {
	logs := map[messages.NodeID]map[string][]history.Entry{}
	for _, b := range w.brokers {
		b.checkBatchesAtStart()
		var damaged string
		logs[b.id], damaged = b.readLogs()
		if damaged != "" {
			w.Fail("%s has a damaged batch in %s", b.name, damaged)
		}
	}
	for p := range partitionsOf(image) {
		var replicas []history.Replica
		for _, node := range p.Replicas {
			state := states[replicaID{p.id, node}]
			replicas = append(replicas, history.Replica{
				Node: node, LogStart: state.LogStartOffset, HighWatermark: state.HighWatermark, Entries: logs[node][p.String()],
			})
			delete(logs[node], p.String())
		}
		recorded := w.workload.Recorded(p.id)
		if recorded == nil {
			// No client has used this partition directly, so we only compare its replicas.
			compacted := coordination.IsInternalTopic(p.topic)
			recorded = w.history.Partition(p.String(), history.Settings{Compacted: compacted})
			recorded.Deleted()
		}
		recorded.Compare(replicas...)
	}
	for _, b := range w.brokers {
		if left := slices.Sorted(maps.Keys(logs[b.id])); len(left) > 0 {
			w.Fail("%s keeps records in %s, which it does not host", b.name, left[0])
		}
	}
}

// segments lists the log files on the broker's disk, in order of folder and offset. After an operator has tampered
// with the disk, it leaves out the partitions that the broker does not host.
func (b *broker) segments() (names []string) {
	hosted := map[string]bool{}
	for _, p := range b.hosted() {
		hosted[folderOf(p)] = true
	}
	for _, file := range b.disk.Files() {
		if strings.HasSuffix(file.Path, ".log") && file.Size > 0 && path.Dir(path.Dir(file.Path)) == dataDir && (!b.tampered || hosted[path.Dir(file.Path)]) {
			names = append(names, file.Path)
		}
	}
	return names
}

// readLogs gives a digest of each record by folder, and the name of a damaged file.
func (b *broker) readLogs() (logs map[string][]history.Entry, damaged string) {
	logs = map[string][]history.Entry{}
	for _, name := range b.segments() {
		folder := path.Base(path.Dir(name))
		data, err := vfs.ReadFile(b.disk.Mount(), name)
		for err == nil && len(data) > 0 {
			var next batch.Batch
			if next, data, err = batch.Split(data); err == nil {
				logs[folder], err = appendDigests(logs[folder], next)
			}
		}
		if err != nil {
			damaged = name
		}
	}
	return logs, damaged
}

func appendDigests(entries []history.Entry, b batch.Batch) ([]history.Entry, error) {
	if err := b.Verify(); err != nil {
		return entries, err
	}
	err := b.Each(func(r *batch.Record) bool {
		sum := crc32.Update(crc32.ChecksumIEEE(r.Key), crc32.IEEETable, r.Value)
		for _, h := range r.Headers {
			sum = crc32.Update(sum, crc32.IEEETable, h.Value)
		}
		entries = append(entries, history.Entry{
			Offset: r.Offset, Sum: uint64(b.LeaderEpoch())<<32 | uint64(sum),
			Key: uint64(crc32.ChecksumIEEE(r.Key)), Lasting: r.Value != nil && !b.IsTransactional(),
		})
		return true
	})
	return entries, err
}
