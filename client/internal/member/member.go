// Package member keeps a consumer in its group, under the classic protocol or that
// of KIP-848.
//
// One goroutine talks to the coordinator. It never changes what the consumer reads. It offers a [Change] and
// keeps sending heartbeats until the consumer has applied the change between two polls. So the coordinator
// learns that a partition is free only when the application has finished with its records.
package member

import (
	"context"
	"crypto/rand"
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
	Name   string
	Assign assign.Func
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

// Done tells the member that the change has been applied.
func (c *Change) Done() { close(c.done) }

// Identity is the member ID and the generation or member epoch that the coordinator has granted.
type Identity struct {
	ID         string
	Generation int32
}

var (
	// ErrEvicted means that the member's session has ended.
	ErrEvicted     = errors.New("the consumer has lost its place in the group")
	errPollTimeout = errors.New("it did not poll within its PollTimeout")
)

// reportPause is the wait after an error that was reported to the application.
const reportPause = time.Second

// protocol is the classic or the KIP-848 exchange with the coordinator, for one session.
type protocol interface {
	// serve joins the group, and returns only when the session is over, with the reason.
	serve(ctx context.Context) error
	// leave makes one attempt to tell the coordinator that the member is leaving.
	leave(ctx context.Context) error
}

// Session is one continuous membership of the group. It outlasts rebalances, and ends with an eviction.
type Session struct {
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

	session  atomic.Pointer[Session]
	identity atomic.Pointer[Identity]
	topics   atomic.Pointer[[]string]
	change   atomic.Pointer[Change]
	lastErr  atomic.Pointer[error]
	// polls counts entries to and exits from a poll, so it is odd during one. Counting is cheaper than
	// reading the clock.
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
	m.identity.Store(&Identity{Generation: -1})
	m.beginSession()
	m.running.Go(m.run)
	return m
}

// Poll must be called on entering a poll, and again on leaving it.
func (m *Member) Poll() { m.polls.Add(1) }

// Pending reports whether a change waits.
func (m *Member) Pending() bool { return m.change.Load() != nil }

// Take returns the pending change, or else an error to report, or neither. [kerr.FencedInstanceID] is
// permanent, and is returned by every later call.
func (m *Member) Take() (*Change, error) {
	if m.Pending() {
		return m.change.Swap(nil), nil
	}
	lastErr := m.lastErr.Load()
	if lastErr == nil {
		return nil, nil
	}
	if !errors.Is(*lastErr, kerr.FencedInstanceID) {
		m.lastErr.CompareAndSwap(lastErr, nil)
	}
	return nil, *lastErr
}

// Identity returns the last one that the coordinator granted, which may no longer be valid.
func (m *Member) Identity() Identity { return *m.identity.Load() }

// Session returns the current session. A new one begins only after the consumer has applied the loss of its
// partitions.
func (m *Member) Session() *Session { return m.session.Load() }

// Over reports whether the session has ended.
func (t *Session) Over() bool { return t.ctx.Err() != nil }

// Close stops the member, and tries until ctx ends to tell the coordinator.
func (m *Member) Close(ctx context.Context) {
	m.stop()
	m.pool.Close()
	m.running.Wait()
	m.leaveGroup(ctx)
}

func (m *Member) beginSession() {
	session := new(Session)
	session.ctx, session.end = context.WithCancelCause(m.ctx)
	m.session.Store(session)
}

func (m *Member) run() {
	// An empty change waits for the first poll.
	if !m.await(m.offer(Change{})) || !m.subscribe() {
		return
	}
	for {
		session := m.Session()
		m.pollsSeenAt = time.Now()
		if m.config.Assignor != nil {
			m.protocol = &classic{Member: m, generation: -1}
		} else {
			m.protocol = &incremental{Member: m, id: rand.Text(), names: map[[16]byte]string{}}
		}
		session.end(m.protocol.serve(session.ctx))
		if m.ctx.Err() != nil {
			return
		}
		reason := context.Cause(session.ctx)
		m.config.Logger.Warn("the consumer has lost its partitions", "group", m.config.Group, "reason", reason)
		loss := m.offer(Change{Lost: true})
		if errors.Is(reason, kerr.FencedInstanceID) {
			m.protocol = nil
			m.report(fmt.Errorf("instance %q: %w", m.config.InstanceID, reason))
			return
		}
		m.leaveGroup(m.ctx)
		if !m.await(loss) {
			return
		}
		m.beginSession()
	}
}

// leaveGroup saves the group from waiting for the session to time out. That is optional, so it makes few
// attempts.
func (m *Member) leaveGroup(ctx context.Context) {
	if m.protocol == nil {
		return
	}
	defer func() { m.protocol = nil }()
	ctx, cancel := context.WithTimeout(ctx, min(m.config.SessionTimeout, 5*time.Second))
	defer cancel()
	for attempt := range 3 {
		if !cluster.Retriable(m.protocol.leave(ctx)) || cluster.Sleep(ctx, m.config.Cluster.Backoff(attempt)) != nil {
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

// handOver offers a change, and sends heartbeats until the change is applied or the session is over.
// heartbeat returns the wait before the next one.
func (m *Member) handOver(ctx context.Context, change Change, pause time.Duration, heartbeat func(context.Context) (time.Duration, error)) (err error) {
	offered := m.offer(change)
	for err == nil {
		select {
		case <-offered.done:
			return nil
		case <-time.After(pause):
			pause, err = heartbeat(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	m.Session().end(err)
	if !m.change.CompareAndSwap(offered, nil) {
		m.await(offered)
	}
	return err
}

func (m *Member) report(err error) {
	m.lastErr.Store(new(fmt.Errorf("group %q: %w", m.config.Group, err)))
	m.config.Wake()
}

// checkPolls returns an error once the consumer has not polled for PollTimeout.
func (m *Member) checkPolls() error {
	if polls := m.polls.Load(); polls%2 == 1 || polls != m.pollsSeen {
		m.pollsSeen, m.pollsSeenAt = polls, time.Now()
	} else if time.Since(m.pollsSeenAt) > m.config.PollTimeout {
		return errPollTimeout
	}
	return nil
}

// ask makes one attempt at a request to the coordinator, on the member's own connection.
func ask[R kmsg.Response](ctx context.Context, m *Member, request kmsg.Request, check func(R) error) (R, error) {
	return cluster.AskCoordinator(ctx, m.pool, cluster.Group, m.config.Group, request, check)
}

// askShared is ask on the client's shared connection, which a JoinGroup that is waiting does not block.
func askShared[R kmsg.Response](ctx context.Context, m *Member, request kmsg.Request, check func(R) error) error {
	_, err := cluster.AskCoordinator(ctx, m.config.Cluster.Shared(), cluster.Group, m.config.Group, request, check)
	return err
}

// sendHeartbeat is ask with a short timeout. It gives up on a silent coordinator while the session still
// leaves time to find the next one.
func sendHeartbeat[R kmsg.Response](ctx context.Context, m *Member, request kmsg.Request, check func(R) error) (R, error) {
	ctx, cancel := context.WithTimeout(ctx, max(m.config.SessionTimeout/3, time.Second))
	defer cancel()
	response, err := ask(ctx, m, request, check)
	if errors.Is(err, context.DeadlineExceeded) {
		// It may be the connection that is dead, and the next heartbeat must not queue on it.
		m.pool.Disconnect()
		m.config.Cluster.ForgetCoordinator(cluster.Group, m.config.Group)
		err = fmt.Errorf("%w: the coordinator did not answer a heartbeat", cluster.ErrDisconnected)
	}
	return response, err
}

// handleError returns the wait before a failed request is tried again, or else the error that ends the
// session.
func (m *Member) handleError(ctx context.Context, err error, attempt int) (time.Duration, error) {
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
	return cluster.IsAny(err, kerr.UnknownMemberID, kerr.FencedMemberEpoch, kerr.FencedInstanceID)
}

// optional returns nil for the empty string.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
