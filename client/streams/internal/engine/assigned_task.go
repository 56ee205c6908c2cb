package engine

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// assignedTask is a task that the group has assigned to this copy, from before it can run.
type assignedTask struct {
	subtopology *Subtopology
	partition   int32
	// queues has an element for each source, which is nil if that topic lacks the partition.
	queues []*inputQueue
	kvs    []state.KV
	logs   []*loggedStore

	phase taskPhase
	// lookup is set in taskLookingUp, and task in taskRunning.
	lookup *offsetLookup
	task   *Task
}

type taskPhase uint8

const (
	taskLookingUp taskPhase = iota // It waits to learn its committed offsets and the ends of its changelogs.
	taskRestoring                  // It replays its changelogs into its stores.
	taskRunning                    // It processes records.
)

// loggedStore is one of a task's stores, with its changelog.
type loggedStore struct {
	name       fetch.Partition
	kv         state.KV
	checkpoint state.Checkpoint
	// end is where restoring ends.
	end int64
	// written is the offset after the last acknowledged record. The producer's goroutine sets it.
	written atomic.Int64
}

// maxCursors is how many fetches may wait in a queue before fetching its partition stops.
const maxCursors = 2

// inputQueue is the feed of one input partition.
type inputQueue struct {
	name    fetch.Partition
	input   *input
	cursors []fetch.Cursor
	held    bool
	// read is the offset after what has been taken from the cursors. committed is the group's offset, or -1.
	read, committed int64
	// end is the partition's last stable offset when the task was assigned.
	end int64
}

func (p *inputQueue) next(r *Record) (bool, error) {
	for len(p.cursors) > 0 {
		record, err := p.cursors[0].Next()
		p.read = p.cursors[0].Position()
		if err != nil {
			return false, err
		}
		if record == nil {
			p.cursors = slices.Delete(p.cursors, 0, 1)
			continue
		}
		r.Offset, r.Timestamp, r.Key, r.Value, r.Headers = record.Offset, record.Timestamp, record.Key, record.Value, nil
		for i, at := 0, 0; i < record.HeaderCount; i++ {
			var key, value []byte
			key, value, at = record.NextHeader(at)
			r.Headers = append(r.Headers, client.Header{Key: string(key), Value: value})
		}
		return true, nil
	}
	return false, nil
}

// position is the offset of the first record that has not been processed.
func (p *inputQueue) position() int64 {
	if p.input.loaded {
		return p.input.head.Offset
	}
	return p.read
}

// receive moves what has been fetched into the input queues.
func (r *runner) receive() error {
	for {
		failure := r.inputs.Drain(func(name fetch.Partition, c fetch.Cursor) {
			r.queues[name].cursors = append(r.queues[name].cursors, c)
		})
		if failure == nil {
			break
		}
		if failure.Err != nil {
			return fmt.Errorf("reading %v: %w", client.TopicPartition(failure.Partition), failure.Err)
		}
		r.Logger.Warn("an input has lost records that were read, and is read on from its new end",
			"topic", failure.Partition.Topic, "partition", failure.Partition.Partition, "read", failure.Offset, "end", failure.End)
	}
	for _, a := range r.tasks {
		for _, p := range a.queues {
			if a.phase != taskRunning || p == nil {
				continue
			}
			if full := len(p.cursors) >= maxCursors; full != p.held {
				p.held = full
				r.inputs.Hold(p.name, full)
			}
			p.input.behind = len(a.queues) > 1 && r.inputs.Behind(p.name, p.end)
		}
	}
	return nil
}

// applyAssignment drops and adds tasks to match the owned partitions. Running tasks must have nothing to
// commit.
func (r *runner) applyAssignment() error {
	r.dropTasks(func(a *assignedTask) bool {
		for i, topic := range r.Plan.topics(a.subtopology) {
			if r.owned[fetch.Partition{Topic: topic, Partition: a.partition}] != (a.queues[i] != nil) {
				return true
			}
		}
		return false
	})
	return r.addTasks(nil)
}

// addTasks starts the owned tasks that are missing. A task that is also in former keeps its committed state.
func (r *runner) addTasks(former []*assignedTask) error {
	var added []*assignedTask
	for _, name := range slices.SortedFunc(maps.Keys(r.owned), fetch.Partition.Compare) {
		i := slices.IndexFunc(r.Plan.Subtopologies, func(s *Subtopology) bool { return slices.Contains(r.Plan.topics(s), name.Topic) })
		if i < 0 {
			return fmt.Errorf("the group assigned topic %q, which the topology does not read", name.Topic)
		}
		subtopology := r.Plan.Subtopologies[i]
		same := func(a *assignedTask) bool { return a.subtopology == subtopology && a.partition == name.Partition }
		if slices.ContainsFunc(r.tasks, same) {
			continue
		}
		if subtopology.keyed && name.Partition >= r.sizes[name.Topic] {
			sizes := maps.Clone(r.sizes)
			sizes[name.Topic] = name.Partition + 1
			return r.copartitioned(subtopology, sizes)
		}
		a := &assignedTask{subtopology: subtopology, partition: name.Partition, kvs: kvsOf(r.backend, subtopology, name.Partition)}
		if i := slices.IndexFunc(former, same); i >= 0 {
			a.kvs = former[i].kvs
		}
		for i, n := range subtopology.stores {
			a.logs = append(a.logs, &loggedStore{name: fetch.Partition{Topic: changelogOf(r.Name, n.store), Partition: a.partition}, kv: a.kvs[i]})
		}
		for _, topic := range r.Plan.topics(subtopology) {
			var p *inputQueue
			name.Topic = topic
			if r.owned[name] {
				p = &inputQueue{name: name}
			}
			a.queues = append(a.queues, p)
		}
		r.tasks, added = append(r.tasks, a), append(added, a)
	}
	r.startLookup(added)
	r.countTasks()
	return nil
}

// dropTasks closes some tasks, and discards what they have not committed.
func (r *runner) dropTasks(drop func(*assignedTask) bool) {
	r.tasks = slices.DeleteFunc(r.tasks, func(a *assignedTask) bool {
		if !drop(a) {
			return false
		}
		switch a.phase {
		case taskLookingUp:
			a.lookup.release()
		case taskRunning:
			r.app.Directory.unlist(a.subtopology, a.partition)
			a.task.close()
		}
		for _, p := range a.queues {
			if p != nil {
				r.inputs.Unassign(p.name)
				delete(r.queues, p.name)
			}
		}
		for _, l := range a.logs {
			r.changelogs.Unassign(l.name)
			delete(r.restores, l.name)
		}
		return true
	})
	r.countTasks()
}

// launch starts running a task that has been restored.
func (r *runner) launch(a *assignedTask) {
	feeds := make([]feed, len(a.queues))
	for i, p := range a.queues {
		if p != nil {
			feeds[i], r.queues[p.name] = p, p
			r.inputs.Assign(startAt(p.read), p.name)
		}
	}
	a.phase, a.task = taskRunning, newTask(r.Env, a.subtopology, a.partition, a.kvs, feeds)
	for _, in := range a.task.inputs {
		in.feed.(*inputQueue).input = in
	}
	r.app.Directory.list(a.subtopology, a.partition, r.Plan.width(a.subtopology, r.sizes, 0), a.kvs)
	r.countTasks()
}

func startAt(offset int64) fetch.Start {
	return fetch.Start{Kind: fetch.AtOffset, Position: fetch.Position{Offset: offset, Epoch: -1}}
}

func (r *runner) runningTasks() []*assignedTask {
	return slices.DeleteFunc(slices.Clone(r.tasks), func(a *assignedTask) bool { return a.phase != taskRunning })
}

func (r *runner) countTasks() {
	running := len(r.runningTasks())
	r.app.updateStats(func(s *Stats) { s.Running, s.Restoring = running, len(r.tasks)-running })
}
