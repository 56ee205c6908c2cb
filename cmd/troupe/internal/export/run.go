package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages"
)

// result is what one run has added.
type result struct {
	Topic       string `json:"topic"`
	Out         string `json:"out"`
	Records     int64  `json:"records"`
	Files       int64  `json:"files"`
	Bytes       int64  `json:"bytes"`
	LostOffsets int64  `json:"lost_offsets"`
}

// job is one run.
type job struct {
	options
	session     *cli.Session
	topic       client.Topic
	offsetsRead atomic.Int64

	mu       sync.Mutex
	manifest *manifest
	result   result
}

// task is the offsets that a partition has yet to export, in order.
type task struct {
	partition client.TopicPartition
	spans     []span
}

func run(ctx context.Context, s *cli.Session, topic string, o options) (r result, err error) {
	j := &job{options: o, session: s, result: result{Topic: topic, Out: o.out}}
	if j.topic, err = s.Topic(ctx, topic); err != nil {
		return r, err
	}
	lock, err := lockFolder(o.out)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := j.openManifest(ctx); err != nil {
		return r, err
	}
	tasks, err := j.plan(ctx)
	if err != nil {
		return r, err
	}
	// The manifest is saved last. If that does not happen, the next run only reads some offsets again.
	err = j.runTasks(ctx, tasks)
	return j.result, errors.Join(err, j.manifest.save(o.out))
}

// openManifest checks that the folder's export is this one, or begins it.
func (j *job) openManifest(ctx context.Context) (err error) {
	want := &manifest{
		Version: manifestVersion, ClusterID: j.session.Cluster.ID, Topic: j.topic.Name, TopicID: messages.UUID(j.topic.ID).String(),
		Format: j.format, Window: j.window, Empty: map[int32][]span{}, Lost: map[int32][]span{},
	}
	if j.manifest, err = loadManifest(j.out); err != nil {
		return err
	}
	if j.manifest != nil {
		return j.manifest.checkSameExport(want, j.out)
	}
	if err := checkUnused(j.out); err != nil {
		return err
	}
	var starts map[client.TopicPartition]int64
	if j.window.Since.IsZero() {
		starts, err = j.session.Admin.StartOffsets(ctx, j.topic.Name)
	} else {
		starts, err = j.session.Admin.OffsetsAt(ctx, j.window.Since, j.topic.Name)
	}
	if err != nil {
		return err
	}
	for p, start := range starts {
		want.Empty[p.Partition] = []span{{0, start - 1}}
	}
	j.manifest = want
	return want.save(j.out)
}

// plan fixes the end offsets, and lists what lies before them and is in no file.
func (j *job) plan(ctx context.Context) (tasks []task, err error) {
	ends, err := j.session.Admin.StableOffsets(ctx, j.topic.Name)
	if err != nil {
		return nil, err
	}
	for index := range int32(len(j.topic.Partitions)) {
		p := client.TopicPartition{Topic: j.topic.Name, Partition: index}
		files, err := exported(partitionDir(j.out, index), j.format)
		if err != nil {
			return nil, err
		}
		end, known := ends[p]
		if !known {
			return nil, fmt.Errorf("the cluster gave no end offset for %s: run the export again", p)
		}
		if n := len(files); n > 0 && files[n-1].Last >= end {
			return nil, fmt.Errorf("%s was exported up to offset %d, but now ends at %d, so it has lost records: export to an empty folder", p, files[n-1].Last, end)
		}
		if spans := uncovered(slices.Concat(files, j.manifest.Empty[index], j.manifest.Lost[index]), end); len(spans) > 0 {
			tasks = append(tasks, task{p, spans})
		}
	}
	return tasks, nil
}

// runTasks runs the tasks, a few at a time, until one fails.
func (j *job) runTasks(ctx context.Context, tasks []task) error {
	var total int64
	queue := make(chan task, len(tasks))
	for _, t := range tasks {
		queue <- t
		for _, s := range t.spans {
			total += s.length()
		}
	}
	close(queue)
	workers, ctx := errgroup.WithContext(ctx)
	for range min(j.parallel, len(tasks)) {
		workers.Go(func() error { return j.work(ctx, queue) })
	}
	done := make(chan error, 1)
	go func() { done <- workers.Wait() }()

	bar := j.session.Progress("Exporting "+j.topic.Name, display.InItems)
	defer bar.Done()
	for ticks := time.Tick(100 * time.Millisecond); ; {
		bar.Set(j.offsetsRead.Load(), total)
		select {
		case err := <-done:
			return err
		case <-ticks:
		}
	}
}

// checkTopic fails if the topic is no longer the one that the run began with.
func (j *job) checkTopic(ctx context.Context) error {
	now, err := j.session.Admin.Topic(ctx, j.topic.Name)
	if err == nil && now.ID != j.topic.ID {
		err = fmt.Errorf("topic %s was deleted and made again during the export", j.topic.Name)
	}
	return err
}

// update runs a change to the result or the manifest under the lock.
func (j *job) update(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
}
