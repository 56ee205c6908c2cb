package sim

import (
	"fmt"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// copyOf names one broker's replica of a partition.
type copyOf struct {
	id   messages.PartitionID
	node messages.NodeID
}

// inspect looks inside a cluster whose clients have gone, and stops it.
func (w *world) inspect(r *sched.Routine) {
	since := w.Loop.Elapsed()
	w.insist(r, "answer every request", func() string {
		for _, b := range w.brokers {
			for _, s := range b.life.served {
				if len(s.owed) > 0 && s.owed[0].since < since {
					return fmt.Sprintf("%s has held a %s since %v", b.name, s.owed[0].key.Name(), s.owed[0].since)
				}
			}
		}
		return ""
	})
	var states map[copyOf]messages.ReplicaState
	w.insist(r, "bring its replicas level", func() string {
		if obstacle := w.unsettled(); obstacle != "" {
			return obstacle
		}
		states = w.replicaStates(r)
		return w.uneven(states)
	})
	image := w.image
	for _, b := range w.brokers {
		b.keptDown++
		b.life.stop()
	}
	w.insist(r, "stop", func() string {
		if i := slices.IndexFunc(w.brokers, func(b *broker) bool { return b.life != nil }); i >= 0 {
			return w.brokers[i].name + " runs on"
		}
		return ""
	})
	w.compareDisks(image, states)
}

func (w *world) replicaStates(r *sched.Routine) map[copyOf]messages.ReplicaState {
	states, asked := map[copyOf]messages.ReplicaState{}, 0
	for p := range partitionsOf(w.image) {
		for _, node := range p.Replicas {
			if replica := w.broker(node).life.node.Replica(p.id); replica != nil {
				asked++
				replica.Send(&messages.Inspect{Reply: func(state messages.ReplicaState) {
					states[copyOf{p.id, node}] = state
					r.Wake()
				}})
			}
		}
	}
	if !r.Await(patience, func() bool { return len(states) == asked }) {
		w.Fail("a replica never said what its log holds")
	}
	return states
}

// uneven names a replica that has not committed all of its leader's log, or is damaged.
func (w *world) uneven(states map[copyOf]messages.ReplicaState) string {
	for p := range partitionsOf(w.image) {
		leader := states[copyOf{p.id, p.Leader}]
		for _, node := range p.Replicas {
			state, found := states[copyOf{p.id, node}]
			if !found || state.Code != 0 || state.Damaged || state.HighWatermark != leader.LogEndOffset || state.LogEndOffset != leader.LogEndOffset {
				return fmt.Sprintf("broker %d has %v at %+v, and the leader at %+v", node, p, state, leader)
			}
		}
	}
	return ""
}

// compareDisks reads the segment files without the broker's help.
func (w *world) compareDisks(image *metadata.Image, states map[copyOf]messages.ReplicaState) {
	logs := map[messages.NodeID]map[string][]history.Entry{}
	for _, b := range w.brokers {
		b.checkInherited()
		var damaged string
		logs[b.id], damaged = b.readLogs()
		if damaged != "" {
			w.Fail("%s has a damaged batch in %s", b.name, damaged)
		}
	}
	for p := range partitionsOf(image) {
		var replicas []history.Replica
		for _, node := range p.Replicas {
			state := states[copyOf{p.id, node}]
			replicas = append(replicas, history.Replica{
				Node: node, LogStart: state.LogStartOffset, HighWatermark: state.HighWatermark, Entries: logs[node][p.String()],
			})
			delete(logs[node], p.String())
		}
		recorded := w.workload.Recorded(p.id)
		if recorded == nil {
			// No client has used it directly, so nothing else is asked of it.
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

// segments lists the log files on the broker's disk, in order of folder and offset. It
// leaves out the folders that an operator may have left, and that no order will remove.
func (b *broker) segments() (names []string) {
	hosted := map[string]bool{}
	for p := range partitionsOf(b.image) {
		hosted[folderOf(p)] = slices.Contains(p.Replicas, b.id)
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
