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

// job is a task that the group has given to this copy. It is surveyed, then restored, and then runs.
type job struct {
	stage     *Stage
	partition int32
	// pipes has one for each of the stage's sources, or nil if that lacks the partition.
	pipes   []*pipe
	shelves []state.Shelf
	logs    []*logged

	// survey is nil once its findings have been used.
	survey *survey
	// task is nil until the stores are restored.
	task *Task
}

// logged is one of a job's stores, with its changelog.
type logged struct {
	name       fetch.Partition
	shelf      state.Shelf
	checkpoint state.Checkpoint
	// end is where restoring ends.
	end int64
	// written follows the last record that a broker has acknowledged. The producer's goroutine sets it.
	written atomic.Int64
}

// maxCursors is how many fetches may wait in a pipe before its partition is held.
const maxCursors = 2

// pipe is the feed of one input partition.
type pipe struct {
	name    fetch.Partition
	input   *input
	cursors []fetch.Cursor
	held    bool
	// read follows what has been taken from the cursors. committed is what the group holds, or -1.
	read, committed int64
	// end is how far the partition could be read when it was surveyed.
	end int64
}

func (p *pipe) next(r *Record) (bool, error) {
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
func (p *pipe) position() int64 {
	if p.input.loaded {
		return p.input.head.Offset
	}
	return p.read
}

// receive moves what has been fetched into the pipes.
func (r *runner) receive() error {
	for {
		failure := r.inputs.Drain(func(name fetch.Partition, c fetch.Cursor) {
			r.pipes[name].cursors = append(r.pipes[name].cursors, c)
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
	for _, j := range r.jobs {
		for _, p := range j.pipes {
			if j.task == nil || p == nil {
				continue
			}
			if full := len(p.cursors) >= maxCursors; full != p.held {
				p.held = full
				r.inputs.Hold(p.name, full)
			}
			p.input.behind = len(j.pipes) > 1 && r.inputs.Behind(p.name, p.end)
		}
	}
	return nil
}

// arrange makes the jobs match what is owned. The running ones must have nothing to commit.
func (r *runner) arrange() error {
	r.dropJobs(func(j *job) bool {
		for i, topic := range r.Plan.topics(j.stage) {
			if r.owned[fetch.Partition{Topic: topic, Partition: j.partition}] != (j.pipes[i] != nil) {
				return true
			}
		}
		return false
	})
	return r.addJobs(nil)
}

// addJobs starts those that are missing. Where one of former has the same task, its shelves are kept.
func (r *runner) addJobs(former []*job) error {
	var added []*job
	for _, name := range slices.SortedFunc(maps.Keys(r.owned), fetch.Partition.Compare) {
		i := slices.IndexFunc(r.Plan.Stages, func(s *Stage) bool { return slices.Contains(r.Plan.topics(s), name.Topic) })
		if i < 0 {
			return fmt.Errorf("the group assigned topic %q, which the topology does not read", name.Topic)
		}
		stage := r.Plan.Stages[i]
		same := func(j *job) bool { return j.stage == stage && j.partition == name.Partition }
		if slices.ContainsFunc(r.jobs, same) {
			continue
		}
		if stage.keyed && name.Partition >= r.sizes[name.Topic] {
			sizes := maps.Clone(r.sizes)
			sizes[name.Topic] = name.Partition + 1
			return r.copartitioned(stage, sizes)
		}
		j := &job{stage: stage, partition: name.Partition, shelves: shelvesOf(r.backend, stage, name.Partition)}
		if i := slices.IndexFunc(former, same); i >= 0 {
			j.shelves = former[i].shelves
		}
		for i, n := range stage.stores {
			j.logs = append(j.logs, &logged{name: fetch.Partition{Topic: changelogOf(r.Name, n.store), Partition: j.partition}, shelf: j.shelves[i]})
		}
		for _, topic := range r.Plan.topics(stage) {
			var p *pipe
			name.Topic = topic
			if r.owned[name] {
				p = &pipe{name: name}
			}
			j.pipes = append(j.pipes, p)
		}
		r.jobs, added = append(r.jobs, j), append(added, j)
	}
	r.startSurvey(added)
	r.countJobs()
	return nil
}

// dropJobs ends some jobs, with whatever they have not committed.
func (r *runner) dropJobs(drop func(*job) bool) {
	r.jobs = slices.DeleteFunc(r.jobs, func(j *job) bool {
		if !drop(j) {
			return false
		}
		if j.survey != nil {
			j.survey.leave()
		}
		if j.task != nil {
			r.app.Directory.unlist(j.stage, j.partition)
			j.task.close()
		}
		for _, p := range j.pipes {
			if p != nil {
				r.inputs.Unassign(p.name)
				delete(r.pipes, p.name)
			}
		}
		for _, l := range j.logs {
			r.changelogs.Unassign(l.name)
			delete(r.restores, l.name)
		}
		return true
	})
	r.countJobs()
}

// launch has a restored job run.
func (r *runner) launch(j *job) {
	feeds := make([]feed, len(j.pipes))
	for i, p := range j.pipes {
		if p != nil {
			feeds[i], r.pipes[p.name] = p, p
			r.inputs.Assign(startAt(p.read), p.name)
		}
	}
	j.task = newTask(r.Site, j.stage, j.partition, j.shelves, feeds)
	for _, in := range j.task.inputs {
		in.feed.(*pipe).input = in
	}
	r.app.Directory.list(j.stage, j.partition, r.Plan.width(j.stage, r.sizes, 0), j.shelves)
	r.countJobs()
}

func startAt(offset int64) fetch.Start {
	return fetch.Start{Kind: fetch.AtOffset, Position: fetch.Position{Offset: offset, Epoch: -1}}
}

func (r *runner) countJobs() {
	running := 0
	for _, j := range r.jobs {
		if j.task != nil {
			running++
		}
	}
	r.app.note(func(s *Stats) { s.Running, s.Restoring = running, len(r.jobs)-running })
}
