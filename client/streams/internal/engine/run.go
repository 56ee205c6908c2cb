package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/member"
	"github.com/troupe-mq/troupe/client/internal/share"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

const (
	// stepsPerTurn is how much work a task does before the next has its turn.
	stepsPerTurn = 2048
	// tick is the longest that an idle application sleeps, and so how late a timer may be.
	tick = 100 * time.Millisecond
	// pollTimeout is how long one record, or one commit, may hold up the group.
	pollTimeout = 5 * time.Minute
	// fetchBytes bounds a response, and partitionBytes one partition's part of it.
	fetchBytes, partitionBytes = 2 << 20, 256 << 10
)

// Stats has the fields of streams.Stats.
type Stats struct {
	Processed, Late, NullKeys, Bad int64
	Restored, Rollbacks            int64
	Running, Restoring             int
}

// App is one copy of an application.
type App struct {
	Directory *Directory

	client  *client.Client
	env     *Env
	running atomic.Bool

	mu    sync.Mutex
	stats Stats
}

// NewApp does no I/O.
func NewApp(c *client.Client, env *Env) *App {
	return &App{Directory: NewDirectory(env.Plan), client: c, env: env}
}

// Stats may be called from any goroutine.
func (a *App) Stats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats
}

func (a *App) updateStats(change func(*Stats)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.stats)
}

// runner is one call of Run. Its fields belong to that goroutine, unless they say otherwise.
type runner struct {
	*Env
	app     *App
	admin   *client.Admin
	cluster *cluster.Cluster
	// ctx ends CloseTimeout after the caller's context, so that the last work can be committed.
	ctx     context.Context
	sizes   partitionCounts
	backend state.Backend
	// wake is raised by the member, the fetchers, the offset lookups and the commit timer.
	wake       wakeup.Signal
	background sync.WaitGroup

	member             *member.Member
	inputs, changelogs *fetch.Fetcher
	writer             *writer
	// purgeable maps each repartition topic's partitions to the committed offset, before which records can go.
	// The purging goroutine shares it.
	purgeable sync.Map

	// owned has the partitions that the group has assigned, and tasks has the tasks that read them.
	owned map[fetch.Partition]bool
	tasks []*assignedTask
	turn  int
	// queues and restores say where fetched records go.
	queues   map[fetch.Partition]*inputQueue
	restores map[fetch.Partition]*loggedStore

	// commitTimer sets commitDue.
	commitTimer *time.Timer
	commitDue   atomic.Bool
	refreshed   time.Time
	// rollbacks counts those since the last commit, except the ones due to rebalances or outages.
	rollbacks int
}

// Run is streams.App.Run.
func (a *App) Run(ctx context.Context) (err error) {
	if a.running.Swap(true) {
		return errors.New("the application is running already: for another copy, call streams.New again")
	}
	defer a.running.Store(false)
	env := *a.env
	r := &runner{
		Env: &env, app: a, admin: a.client.Admin(), wake: wakeup.New(), refreshed: time.Now(),
		owned: map[fetch.Partition]bool{}, queues: map[fetch.Partition]*inputQueue{}, restores: map[fetch.Partition]*loggedStore{},
	}
	r.cluster, r.Logger = share.Inside(a.client)
	r.Logger, r.Now = r.Logger.With("application", r.Name), time.Now
	if r.sizes, err = r.prepareTopics(ctx); err != nil {
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	if r.backend, err = openBackend(r.Config); err != nil {
		return err
	}
	var expire context.CancelFunc
	r.ctx, expire = context.WithCancel(context.WithoutCancel(ctx))
	defer expire()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(r.CloseTimeout, expire) })()
	r.start()
	// This runs after a panic in the user's code too, and commits nothing.
	defer func() {
		defer time.AfterFunc(r.CloseTimeout, expire).Stop()
		r.stop()
		expire()
		r.background.Wait()
		if closeErr := r.backend.Close(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}()
	return r.loop(ctx)
}

func (r *runner) start() {
	var topics []string
	for _, subtopology := range r.Plan.Subtopologies {
		topics = append(topics, r.Plan.topics(subtopology)...)
	}
	slices.Sort(topics)
	r.member = member.New(member.Config{
		Cluster: r.cluster, Group: r.Name, InstanceID: r.InstanceID, Topics: topics, Assignor: assignor(r.Plan, r.sizes),
		SessionTimeout: r.SessionTimeout, HeartbeatInterval: min(r.SessionTimeout/10, time.Second), PollTimeout: pollTimeout,
		Wake: r.wake.Raise, Logger: r.Logger,
	})
	fetching := fetch.Config{
		Cluster: r.cluster, Wake: r.wake.Raise, Logger: r.Logger, ReadCommitted: true,
		MinBytes: 1, MaxBytes: fetchBytes, MaxPartitionBytes: partitionBytes, MaxWait: tick,
	}
	r.changelogs = fetch.New(fetching)
	fetching.Reset = &fetch.Start{Kind: fetch.AtEarliest}
	r.inputs = fetch.New(fetching)
	r.writer = newWriter(r.ctx, r.app.client, r.Config)
	r.Send = r.writer.send
	r.commitTimer = time.AfterFunc(r.CommitInterval, func() {
		r.commitDue.Store(true)
		r.wake.Raise()
	})
	r.background.Go(r.purgeRegularly)
}

func (r *runner) stop() {
	r.commitTimer.Stop()
	r.writer.discard()
	clear(r.owned)
	r.dropTasks(func(*assignedTask) bool { return true })
	r.inputs.Close()
	r.changelogs.Close()
	r.member.Close(r.ctx)
	r.purge()
}

func (r *runner) loop(ctx context.Context) error {
	idle := time.NewTicker(tick)
	defer idle.Stop()
	for ctx.Err() == nil {
		busy, err := r.round(ctx)
		if err != nil {
			if err := r.recover(ctx, err); err != nil {
				return err
			}
		} else if !busy {
			select {
			case <-r.wake:
			case <-idle.C:
			case <-ctx.Done():
			}
		}
	}
	// Work that the group refuses is left for the next owner, and is no failure.
	if err := r.commit(); !causedByRebalance(err) {
		return err
	}
	return nil
}

// round runs one iteration of the main loop, and reports whether there may be more work. No part of it takes
// long, so a copy stays in the group while it restores.
func (r *runner) round(ctx context.Context) (busy bool, err error) {
	if r.cluster.Context().Err() != nil {
		return false, client.ErrClosed
	}
	if err := r.writer.open(); err != nil {
		return false, err
	}
	r.member.Poll()
	r.member.Poll()
	if err := r.followGroup(); err != nil || r.member.Session().Over() {
		return false, err
	}
	if err := r.restore(); err != nil {
		return false, err
	}
	if err := r.receive(); err != nil {
		return false, err
	}
	r.WallTime = time.Now().UnixMilli()
	mustCommit := func() bool { return r.commitDue.Load() || r.Cache.Full() }
	for range r.tasks {
		// Each round starts after the task that ran last. Otherwise one slow task could use up every commit
		// interval.
		r.turn = (r.turn + 1) % len(r.tasks)
		if r.tasks[r.turn].phase != taskRunning {
			continue
		}
		t := r.tasks[r.turn].task
		for steps := 0; steps < stepsPerTurn && t.step(); steps++ {
			busy = true
			if mustCommit() {
				break
			}
			r.Cache.Trim()
		}
		if t.failure != nil {
			return false, t.failure
		}
		if t.halt != nil {
			if err := r.commit(); err != nil {
				return false, err
			}
			return false, t.halt
		}
		if busy && (mustCommit() || ctx.Err() != nil) {
			break
		}
	}
	if mustCommit() {
		return true, r.commit()
	}
	return busy, nil
}

// followGroup applies what the group has decided.
func (r *runner) followGroup() error {
	change, err := r.member.Take()
	switch {
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		r.Logger.Warn("waiting for the group's other members to stop: they read other topics, or are no copies of this application")
		return nil
	case errors.Is(err, kerr.FencedInstanceID):
		return fmt.Errorf("%w: %w", client.ErrReplaced, err)
	case change == nil:
		return err
	}
	defer change.Done()
	if change.Lost {
		clear(r.owned)
		return r.rollBack()
	}
	// Whether or not the commit works, the partitions are given up.
	err = r.commit()
	for _, p := range change.Revoke {
		delete(r.owned, p)
	}
	for _, p := range change.Assign {
		r.owned[p] = true
	}
	if err != nil {
		r.writer.discard()
		return err
	}
	return r.applyAssignment()
}
