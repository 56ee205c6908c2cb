package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// offsetLookup finds, in the background, the offsets at which some new tasks start.
type offsetLookup struct {
	inputs     []fetch.Partition
	changelogs []string
	// users counts the tasks that still wait for it.
	users  int
	cancel context.CancelFunc

	// The rest may be read once done is set.
	done                 atomic.Bool
	err                  error
	commits              map[fetch.Partition]fetch.Position
	starts, ends, stable map[client.TopicPartition]int64
	topics               map[string]state.Changelog
}

func (s *offsetLookup) release() {
	s.users--
	if s.users == 0 {
		s.cancel()
	}
}

func (r *runner) startLookup(tasks []*assignedTask) {
	if len(tasks) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(r.ctx)
	s := &offsetLookup{users: len(tasks), cancel: cancel, commits: map[fetch.Partition]fetch.Position{}, topics: map[string]state.Changelog{}}
	for _, a := range tasks {
		for _, p := range a.queues {
			if p != nil {
				s.inputs = append(s.inputs, p.name)
			}
		}
		for _, l := range a.logs {
			if !slices.Contains(s.changelogs, l.name.Topic) {
				s.changelogs = append(s.changelogs, l.name.Topic)
			}
		}
		a.lookup = s
	}
	r.background.Go(func() {
		for attempt := 0; ; attempt++ {
			s.err = r.lookUpOffsets(ctx, s)
			transient := cluster.IsAny(s.err, context.DeadlineExceeded, kerr.UnknownTopicOrPartition)
			if !transient || cluster.Sleep(ctx, r.cluster.Backoff(attempt)) != nil {
				break
			}
			r.Logger.Warn("tasks cannot start yet", "error", s.err)
		}
		s.done.Store(true)
		r.wake.Raise()
	})
}

// lookUpOffsets must ask in this order. The group returns a committed offset only when no open transaction
// could change it, and after that no earlier owner can commit. So the changelog's end, which is asked for
// afterwards, covers all the state that goes with that offset.
func (r *runner) lookUpOffsets(ctx context.Context, s *offsetLookup) (err error) {
	for attempt := 0; len(s.commits) < len(s.inputs); attempt++ {
		if attempt > 0 {
			if err := cluster.Sleep(ctx, min(r.cluster.Backoff(attempt), tick)); err != nil {
				return err
			}
		}
		commits, err := r.member.Committed(ctx, s.inputs)
		if err != nil {
			return fmt.Errorf("reading the commits of group %q: %w", r.Name, err)
		}
		maps.Copy(s.commits, commits)
	}
	var inputs []string
	for _, p := range s.inputs {
		inputs = append(inputs, p.Topic)
	}
	if s.starts, err = r.admin.StartOffsets(ctx, slices.Concat(inputs, s.changelogs)...); err != nil {
		return err
	}
	s.stable, err = r.admin.StableOffsets(ctx, inputs...)
	if err != nil || len(s.changelogs) == 0 {
		return err
	}
	// Restoring ends at the high watermark, since committed records may follow a transaction that is still
	// open. It reads only committed records, so it waits for that transaction to end.
	if s.ends, err = r.admin.EndOffsets(ctx, s.changelogs...); err != nil {
		return err
	}
	for _, name := range s.changelogs {
		if s.topics[name], err = r.describeChangelog(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) describeChangelog(ctx context.Context, name string) (state.Changelog, error) {
	topic, err := r.admin.Topic(ctx, name)
	if err != nil {
		return state.Changelog{}, err
	}
	settings, err := r.admin.Configs(ctx, client.TopicResource(name))
	log := state.Changelog{TopicID: topic.ID}
	for _, s := range settings {
		switch {
		case s.Name == "cleanup.policy" && s.Value != "compact":
			return log, fmt.Errorf("changelog %q has cleanup.policy=%s, which would lose state: set it to compact: %w", name, s.Value, kerr.InvalidConfig)
		case s.Name == "delete.retention.ms":
			// An unreadable value counts as 0, which restores any store that is behind from the start.
			millis, _ := strconv.ParseInt(s.Value, 10, 64)
			log.DeleteRetention = time.Duration(min(millis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
		}
	}
	return log, err
}

// restore advances the tasks that are not running yet, with the offsets and changelog records that have
// arrived.
func (r *runner) restore() error {
	if err := r.replay(); err != nil {
		return err
	}
	for _, a := range r.tasks {
		if a.phase == taskLookingUp && a.lookup.done.Load() {
			if err := r.beginRestore(a); err != nil {
				return err
			}
		}
		if a.phase == taskRestoring && !slices.ContainsFunc(a.logs, func(l *loggedStore) bool { return r.restores[l.name] != nil }) {
			r.launch(a)
		}
	}
	return nil
}

// beginRestore sets a task's starting offsets from its lookup, and starts fetching its changelogs.
func (r *runner) beginRestore(a *assignedTask) (err error) {
	s := a.lookup
	a.phase, a.lookup = taskRestoring, nil
	s.release()
	if s.err != nil {
		return s.err
	}
	for _, p := range a.queues {
		if p == nil {
			continue
		}
		p.committed, p.end = s.commits[p.name].Offset, s.stable[client.TopicPartition(p.name)]
		p.read = p.committed
		if p.committed < 0 {
			p.read = s.starts[client.TopicPartition(p.name)]
		}
	}
	for _, l := range a.logs {
		log := s.topics[l.name.Topic]
		log.Start, log.End = s.starts[client.TopicPartition(l.name)], s.ends[client.TopicPartition(l.name)]
		if l.checkpoint, err = state.Resume(l.kv, log, time.Now()); err != nil {
			return fmt.Errorf("opening the store of %v: %w", client.TopicPartition(l.name), err)
		}
		l.end = log.End
		if l.checkpoint.Offset < l.end {
			r.restores[l.name] = l
			r.changelogs.Assign(startAt(l.checkpoint.Offset), l.name)
		}
	}
	return nil
}

// replay applies the changelog records that have been fetched.
func (r *runner) replay() error {
	type arrival struct {
		log    *loggedStore
		cursor fetch.Cursor
	}
	var arrivals []arrival
	failure := r.changelogs.Drain(func(name fetch.Partition, c fetch.Cursor) { arrivals = append(arrivals, arrival{r.restores[name], c}) })
	if failure != nil {
		return fmt.Errorf("restoring from %v at offset %d: %w", client.TopicPartition(failure.Partition), failure.Offset,
			cmp.Or(failure.Err, errors.New("the log has been truncated")))
	}
	for _, a := range arrivals {
		if err := r.apply(a.log, a.cursor); err != nil {
			return fmt.Errorf("restoring from %v before offset %d: %w", client.TopicPartition(a.log.name), a.cursor.Position(), err)
		}
		if a.log.checkpoint.Offset >= a.log.end {
			r.changelogs.Unassign(a.log.name)
			delete(r.restores, a.log.name)
		}
	}
	return nil
}

func (r *runner) apply(l *loggedStore, cursor fetch.Cursor) error {
	var replay state.Replay
	for records := int64(0); ; records++ {
		record, err := cursor.Next()
		if err != nil {
			return err
		}
		if record == nil {
			r.app.updateStats(func(s *Stats) { s.Restored += records })
			l.checkpoint.Offset = cursor.Position()
			return replay.Apply(l.kv, l.checkpoint)
		}
		if err := replay.Add(record.Key, record.Value); err != nil {
			return err
		}
	}
}
