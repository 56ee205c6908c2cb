package sim

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/setaside"
)

// batchID names a batch in every copy of a log.
type batchID struct {
	epoch      int32
	lastOffset int64
}

func (a batchID) compare(b batchID) int {
	return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.lastOffset, b.lastOffset))
}

func folderOf(p placed) string { return path.Join(dataDir, p.String()) }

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

// dispensable reports whether, for each of the broker's partitions, the newest log
// among the other replicas holds all that the broker's does.
func (b *broker) dispensable() bool {
	for p := range partitionsOf(b.image) {
		own, written := b.batchesIn(folderOf(p))
		if !written || !slices.Contains(p.Replicas, b.id) {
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
	another := func(node messages.NodeID) bool { return node != b.id && b.broker(node).registered() }
	for p := range partitionsOf(b.image) {
		if _, written := b.batchesIn(folderOf(p)); written && slices.Contains(p.Replicas, b.id) && !slices.ContainsFunc(p.ISR, another) {
			return true
		}
	}
	return false
}

// noteInherited remembers the batches that a starting broker finds. It cannot tell
// which of them are committed, so no recovery may destroy any. Only logs from which
// nothing else removes batches can be held to that.
func (b *broker) noteInherited() {
	if t := b.plan.Topics[0]; t.Compacted || t.Retention || b.plan.Admin || b.plan.Rot || b.interrupted {
		return
	}
	for p := range partitionsOf(b.image) {
		if p.topic == b.plan.Topics[0].Name && slices.Contains(p.Replicas, b.id) {
			ids, _ := b.batchesIn(folderOf(p))
			b.inherited[p.String()] = append(b.inherited[p.String()], ids...)
		}
	}
}

// checkInherited looks for each of those batches in its log, or among what was set aside.
func (b *broker) checkInherited() {
	for _, name := range slices.Sorted(maps.Keys(b.inherited)) {
		kept, _ := b.batchesIn(path.Join(dataDir, name))
		aside, _ := b.batchesIn(path.Join(dataDir, setaside.Folder, name))
		for _, id := range b.inherited[name] {
			if !slices.Contains(kept, id) && !slices.Contains(aside, id) {
				b.Fail("%s destroyed offset %d of %s, of leader epoch %d, and did not set it aside", b.name, id.lastOffset, name, id.epoch)
			}
		}
	}
}
