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
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

const (
	// turnSteps is how much work a task does before the next has its turn.
	turnSteps = 2048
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
	site    *Site
	running atomic.Bool

	mu    sync.Mutex
	stats Stats
}

// NewApp does no I/O.
func NewApp(c *client.Client, site *Site) *App {
	return &App{Directory: NewDirectory(site.Plan), client: c, site: site}
}

// Stats may be called from any goroutine.
func (a *App) Stats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats
}

func (a *App) note(change func(*Stats)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.stats)
}

// runner is one call of Run. Its fields belong to that goroutine, unless they say otherwise.
type runner struct {
	*Site
	app     *App
	admin   *client.Admin
	cluster *cluster.Cluster
	// ctx ends CloseTimeout after the caller's, so that work in hand can commit.
	ctx     context.Context
	sizes   layout
	backend state.Backend
	// news is raised by the goroutines behind the member, the fetchers and the surveys.
	news       chan struct{}
	background sync.WaitGroup

	member             *member.Member
	inputs, changelogs *fetch.Fetcher
	writer             *writer
	purger             purger

	// owned is what the group has assigned, and jobs the tasks that it makes up.
	owned map[fetch.Partition]bool
	jobs  []*job
	turn  int
	// pipes and restores say where fetched records go.
	pipes    map[fetch.Partition]*pipe
	restores map[fetch.Partition]*logged

	// commitTimer sets commitDue.
	commitTimer *time.Timer
	commitDue   atomic.Bool
	refreshed   time.Time
	// setbacks counts the rollbacks since the last commit that no rebalance explains.
	setbacks int
}

// Run is streams.App.Run.
func (a *App) Run(ctx context.Context) (err error) {
	if a.running.Swap(true) {
		return errors.New("the application is running already: for another copy, call streams.New again")
	}
	defer a.running.Store(false)
	site := *a.site
	r := &runner{
		Site: &site, app: a, admin: a.client.Admin(), news: make(chan struct{}, 1), refreshed: time.Now(),
		owned: map[fetch.Partition]bool{}, pipes: map[fetch.Partition]*pipe{}, restores: map[fetch.Partition]*logged{},
	}
	r.cluster, r.Logger = share.Inside(a.client)
	r.Logger, r.Now = r.Logger.With("application", r.Name), time.Now
	if r.sizes, err = r.layOut(ctx); err != nil {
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
	r.background.Go(func() {
		select {
		case <-ctx.Done():
			_ = cluster.Sleep(r.ctx, r.CloseTimeout) // cut short once Run is done
			expire()
		case <-r.ctx.Done():
		}
	})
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

func (r *runner) wake() {
	select {
	case r.news <- struct{}{}:
	default:
	}
}

func (r *runner) start() {
	var topics []string
	for _, stage := range r.Plan.Stages {
		topics = append(topics, r.Plan.topics(stage)...)
	}
	slices.Sort(topics)
	r.member = member.New(member.Config{
		Cluster: r.cluster, Group: r.Name, InstanceID: r.InstanceID, Topics: topics, Assignor: assignor(r.Plan, r.sizes),
		SessionTimeout: r.SessionTimeout, HeartbeatInterval: min(r.SessionTimeout/10, time.Second), PollTimeout: pollTimeout,
		Wake: r.wake, Logger: r.Logger,
	})
	fetching := fetch.Config{
		Cluster: r.cluster, Wake: r.wake, Logger: r.Logger, ReadCommitted: true,
		MinBytes: 1, MaxBytes: fetchBytes, MaxPartitionBytes: partitionBytes, MaxWait: tick,
	}
	r.changelogs = fetch.New(fetching)
	fetching.Reset = &fetch.Start{Kind: fetch.AtEarliest}
	r.inputs = fetch.New(fetching)
	r.writer = newWriter(r.ctx, r.app.client, r.Config)
	r.Send = r.writer.send
	r.commitTimer = time.AfterFunc(r.CommitInterval, func() {
		r.commitDue.Store(true)
		r.wake()
	})
	r.background.Go(r.purgeRegularly)
}

func (r *runner) stop() {
	r.commitTimer.Stop()
	r.writer.discard()
	clear(r.owned)
	r.dropJobs(func(*job) bool { return true })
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
			case <-r.news:
			case <-idle.C:
			case <-ctx.Done():
			}
		}
	}
	// Work that the group refuses is left for the next owner, and is no failure.
	if err := r.commit(); !outdated(err) {
		return err
	}
	return nil
}

// round does a little of everything, and reports whether there may be more to do. No
// part of it takes long, so a copy keeps its place in the group while it restores.
func (r *runner) round(ctx context.Context) (busy bool, err error) {
	if r.cluster.Context().Err() != nil {
		return false, client.ErrClosed
	}
	if err := r.writer.open(); err != nil {
		return false, err
	}
	r.member.Poll()
	r.member.Poll()
	if err := r.followGroup(); err != nil || r.member.Term().Over() {
		return false, err
	}
	if err := r.restore(); err != nil {
		return false, err
	}
	if err := r.receive(); err != nil {
		return false, err
	}
	r.WallTime = time.Now().UnixMilli()
	pressed := func() bool { return r.commitDue.Load() || r.Cache.Full() }
	for range r.jobs {
		// The turn goes round, or a slow task could use up every commit interval.
		r.turn = (r.turn + 1) % len(r.jobs)
		t := r.jobs[r.turn].task
		if t == nil {
			continue
		}
		for steps := 0; steps < turnSteps && t.step(); steps++ {
			busy = true
			if pressed() {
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
		if busy && (pressed() || ctx.Err() != nil) {
			break
		}
	}
	if pressed() {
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
	return r.arrange()
}
