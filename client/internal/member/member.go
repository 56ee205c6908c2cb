// Package member keeps a consumer in its group, under the classic protocol or that
// of KIP-848.
//
// One goroutine speaks to the coordinator. It never changes what the consumer reads:
// it offers a [Change], goes on with its heartbeats, and waits until the consumer
// has applied it between two polls. So the coordinator hears that a partition is
// free only when the application has finished with its records.
package member

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// Config has no defaults.
type Config struct {
	Cluster           *cluster.Cluster
	Group, InstanceID string
	Rack              string
	// Either Topics or Pattern is set. The pattern is matched every PatternInterval.
	Topics          []string
	Pattern         *regexp.Regexp
	PatternInterval time.Duration
	// Assignor is nil for KIP-848.
	Assignor *Assignor

	SessionTimeout, HeartbeatInterval, PollTimeout time.Duration
	// Wake says that there is a change or an error to take. It must not block.
	Wake   func()
	Logger *slog.Logger
}

// Assignor is a strategy of the classic protocol.
type Assignor struct {
	Name string
	Deal assign.Func
	// Cooperative members keep their partitions while they join again.
	Cooperative bool
}

// Change is something for the consumer to do. Only one of its fields is set.
type Change struct {
	Assign, Revoke []fetch.Partition
	// Lost means that all partitions may have new owners already.
	Lost bool

	done chan struct{}
}

// Done lets the member go on.
func (c *Change) Done() { close(c.done) }

// Standing is how the coordinator knows the member.
type Standing struct {
	ID         string
	Generation int32
}

var (
	// ErrEvicted means that the member's term has ended.
	ErrEvicted     = errors.New("the consumer has lost its place in the group")
	errPollTimeout = errors.New("it did not poll within its PollTimeout")
)

// reportPause follows an error that the application was told of.
const reportPause = time.Second

// protocol is one term's dealings with the coordinator.
type protocol interface {
	// serve joins, and returns only when the term is over, with the reason.
	serve(ctx context.Context) error
	// farewell gives the request that leaves the group, or nil if none is to be sent.
	farewell() (kmsg.Request, func(kmsg.Response) int16)
}

// Term is an unbroken stay in the group. It ends when the member is evicted.
type Term struct {
	ctx context.Context
	end context.CancelCauseFunc
}

// Member is safe for concurrent use.
type Member struct {
	config  Config
	pool    *cluster.Pool
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	term     atomic.Pointer[Term]
	standing atomic.Pointer[Standing]
	topics   atomic.Pointer[[]string]
	change   atomic.Pointer[Change]
	problem  atomic.Pointer[error]
	// polls counts entries to and exits from a poll, so it is odd during one. That
	// costs the consumer less than a look at the clock.
	polls atomic.Uint64

	// These belong to the member's goroutine, and to Close once that has ended.
	protocol    protocol
	pollsSeen   uint64
	pollsSeenAt time.Time
}

// New starts a member, which joins once the consumer polls.
func New(config Config) *Member {
	m := &Member{config: config, pool: config.Cluster.NewPool()}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.standing.Store(&Standing{Generation: -1})
	m.beginTerm()
	m.running.Go(m.run)
	return m
}

// Poll must be called on entering a poll, and again on leaving it.
func (m *Member) Poll() { m.polls.Add(1) }

// Pending reports whether a change waits.
func (m *Member) Pending() bool { return m.change.Load() != nil }

// Take gives the change that waits, or else an error to pass on, if there is either.
// Only [kerr.FencedInstanceID] is final, and is given again and again.
func (m *Member) Take() (*Change, error) {
	if m.Pending() {
		return m.change.Swap(nil), nil
	}
	problem := m.problem.Load()
	if problem == nil {
		return nil, nil
	}
	if !errors.Is(*problem, kerr.FencedInstanceID) {
		m.problem.CompareAndSwap(problem, nil)
	}
	return nil, *problem
}

// Standing gives the latest that the coordinator granted, even if that is void by now.
func (m *Member) Standing() Standing { return *m.standing.Load() }

// Term gives the current term. A new one begins only after the consumer has applied the loss of the last.
func (m *Member) Term() *Term { return m.term.Load() }

// Over reports whether the term has ended.
func (t *Term) Over() bool { return t.ctx.Err() != nil }

// Close stops the member, and tries until ctx ends to tell the coordinator.
func (m *Member) Close(ctx context.Context) {
	m.stop()
	m.pool.Close()
	m.running.Wait()
	m.leave(ctx)
}

func (m *Member) beginTerm() {
	term := new(Term)
	term.ctx, term.end = context.WithCancelCause(m.ctx)
	m.term.Store(term)
}

func (m *Member) run() {
	// An empty change waits for the first poll.
	if !m.await(m.offer(Change{})) || !m.subscribe() {
		return
	}
	for {
		term := m.Term()
		m.pollsSeenAt = time.Now()
		if m.config.Assignor != nil {
			m.protocol = &classic{Member: m, generation: -1}
		} else {
			m.protocol = newIncremental(m)
		}
		term.end(m.protocol.serve(term.ctx))
		if m.ctx.Err() != nil {
			return
		}
		reason := context.Cause(term.ctx)
		m.config.Logger.Warn("the consumer has lost its partitions", "group", m.config.Group, "reason", reason)
		loss := m.offer(Change{Lost: true})
		if errors.Is(reason, kerr.FencedInstanceID) {
			m.protocol = nil
			m.report(fmt.Errorf("instance %q: %w", m.config.InstanceID, reason))
			return
		}
		m.leave(m.ctx)
		if !m.await(loss) {
			return
		}
		m.beginTerm()
	}
}

// leave spares the group the wait for a session to expire. As it is only a
// courtesy, it makes few attempts.
func (m *Member) leave(ctx context.Context) {
	if m.protocol == nil {
		return
	}
	request, code := m.protocol.farewell()
	m.protocol = nil
	if request == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(m.config.SessionTimeout, 5*time.Second))
	defer cancel()
	for attempt := range 3 {
		// The member's own connection may be held up by a join.
		_, err := m.config.Cluster.Shared().Coordinator(ctx, cluster.Group, m.config.Group, request, code)
		if !cluster.Retriable(err) || cluster.Sleep(ctx, m.config.Cluster.Backoff(attempt)) != nil {
			return
		}
	}
}

func (m *Member) offer(change Change) *Change {
	change.done = make(chan struct{})
	m.change.Store(&change)
	m.config.Wake()
	return &change
}

// await reports whether the change was applied before the member was closed.
func (m *Member) await(change *Change) bool {
	select {
	case <-change.done:
		return true
	case <-m.ctx.Done():
		return false
	}
}

// hand offers a change and calls beat, which gives the pause before its next call,
// until the change is applied or the term is over.
func (m *Member) hand(ctx context.Context, change Change, pause time.Duration, beat func(context.Context) (time.Duration, error)) (err error) {
	offered := m.offer(change)
	for err == nil {
		select {
		case <-offered.done:
			return nil
		case <-time.After(pause):
			pause, err = beat(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	m.Term().end(err)
	if !m.change.CompareAndSwap(offered, nil) {
		m.await(offered)
	}
	return err
}

func (m *Member) report(err error) {
	m.problem.Store(new(fmt.Errorf("group %q: %w", m.config.Group, err)))
	m.config.Wake()
}

// checkPolls gives an error once the consumer has stayed away for too long.
func (m *Member) checkPolls() error {
	if polls := m.polls.Load(); polls%2 == 1 || polls != m.pollsSeen {
		m.pollsSeen, m.pollsSeenAt = polls, time.Now()
	} else if time.Since(m.pollsSeenAt) > m.config.PollTimeout {
		return errPollTimeout
	}
	return nil
}

// ask makes one attempt at a request to the coordinator.
func (m *Member) ask(ctx context.Context, request kmsg.Request, code func(kmsg.Response) int16) (kmsg.Response, error) {
	return m.pool.Coordinator(ctx, cluster.Group, m.config.Group, request, code)
}

// askBriefly is ask for a heartbeat. It gives up on a silent coordinator while there
// is still time to find its successor within the session.
func (m *Member) askBriefly(ctx context.Context, request kmsg.Request, code func(kmsg.Response) int16) (kmsg.Response, error) {
	brief, cancel := context.WithTimeout(ctx, max(m.config.SessionTimeout/3, time.Second))
	defer cancel()
	response, err := m.ask(brief, request, code)
	if errors.Is(err, context.DeadlineExceeded) {
		// It may be the connection that is dead, and the next heartbeat must not queue on it.
		m.pool.HangUp()
		m.config.Cluster.ForgetCoordinator(cluster.Group, m.config.Group)
		err = fmt.Errorf("%w: the coordinator did not answer a heartbeat", cluster.ErrDisconnected)
	}
	return response, err
}

// setback sorts an error of a request. It gives either the pause before another
// attempt, or the reason why the term is over.
func (m *Member) setback(ctx context.Context, err error, attempt int) (time.Duration, error) {
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case evicts(err) || errors.Is(err, kerr.IllegalGeneration):
		return 0, err
	case cluster.Retriable(err) || errors.Is(err, kerr.RebalanceInProgress):
		m.config.Logger.Debug("the consumer will ask its coordinator again", "group", m.config.Group, "error", err)
		return min(m.config.Cluster.Backoff(attempt), m.config.HeartbeatInterval), nil
	}
	m.report(err)
	return reportPause, nil
}

func evicts(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.FencedMemberEpoch) || errors.Is(err, kerr.FencedInstanceID)
}

// optional gives nil for the empty string.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
