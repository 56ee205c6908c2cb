package consul

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	statePrefix   = "state/"
	headKey       = statePrefix + "head"
	lockKey       = statePrefix + "lock"
	restoreKey    = statePrefix + "restore"
	membersPrefix = statePrefix + "members/"

	// watchWait is short because a query that the agent has passed on to a Consul
	// leader which is then cut off hangs, long after another leader is elected. Only
	// a new query reaches that one, and shows that the lock is free.
	watchWait = time.Second
	// watchTimeout is how long a query may take before it is asked again.
	watchTimeout = 2 * watchWait
	// outageAfter is how long queries must go on failing before Consul counts as unusable.
	// Until then the last state stands, so a few failed reads end no term.
	outageAfter = 3 * time.Second
)

type watcher struct {
	notify func(registry.State)
}

// heldKey is a key that a session holds.
type heldKey struct {
	member  *registry.Member
	session string
}

// stateKeys is the keys under state/ at one moment, or the failure to read them.
type stateKeys struct {
	err     error
	head    *registry.Head
	lock    heldKey
	order   registry.RestoreOrder
	members []heldKey
}

// holder gives the claim on a node ID, or zero.
func (s *stateKeys) holder(node messages.NodeID) heldKey {
	if i := slices.IndexFunc(s.members, func(h heldKey) bool { return h.member.Node == node }); i >= 0 {
		return s.members[i]
	}
	return heldKey{}
}

// stateFor gives the state as the process with this session sees it.
func (s *stateKeys) stateFor(session string, member registry.Member) registry.State {
	state := registry.State{Head: s.head, Controller: s.lock.member, Restore: s.order}
	if claim := s.holder(member.Node); session != "" && claim.session == session {
		state.Self = claim.member
	}
	return state
}

func (r *Registry) Watch(notify func(registry.State)) (cancel func()) {
	w := &watcher{notify: notify}
	r.mu.Lock()
	r.watchers = append(r.watchers, w)
	r.mu.Unlock()
	r.startWatching()
	r.background(r.publish)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.watchers = slices.DeleteFunc(r.watchers, func(other *watcher) bool { return other == w })
	}
}

func (r *Registry) startWatching() {
	r.mu.Lock()
	first := !r.watching
	r.watching = true
	r.mu.Unlock()
	if first {
		r.background(r.watch)
	}
}

func (r *Registry) watch() {
	var (
		index    uint64
		delay    retryDelay
		failures int
		answered = time.Now()
		timeout  = watchTimeout
	)
	for {
		var seen *stateKeys
		err := r.attempt(r.ctx, timeout, func(ctx context.Context) (err error) {
			options := reading(ctx)
			options.WaitIndex, options.WaitTime = index, watchWait
			seen, index, err = r.readState(options)
			return err
		})
		if r.ctx.Err() != nil {
			return
		}
		if err == nil {
			// Each answer is taken whole, so an index that went backwards needs no more than this.
			index, delay, failures, answered, timeout = max(index, 1), retryDelay{}, 0, time.Now(), watchTimeout
			r.setState(seen)
			continue
		}
		index = 0
		failures++
		// One failure proves nothing however long it took, as this process may have been paused.
		if failures > 1 && time.Since(answered) >= outageAfter {
			timeout = requestTimeout
			r.setState(&stateKeys{err: err})
		}
		// A query that timed out has waited long enough, and the transport waits after a rate limit.
		if !errors.Is(err, context.DeadlineExceeded) && !limited(err) && !pause(r.ctx, delay.next(longestDelay), nil) {
			return
		}
	}
}

func (r *Registry) setState(seen *stateKeys) {
	r.mu.Lock()
	r.seen = seen
	m := r.membership
	r.mu.Unlock()
	if m != nil {
		m.wakeLoops()
	}
	r.publish()
}

func (r *Registry) readState(options *api.QueryOptions) (*stateKeys, uint64, error) {
	pairs, index, err := r.list(statePrefix, options)
	if err != nil {
		return nil, 0, err
	}
	seen, err := r.parseState(pairs)
	return seen, index, err
}

func (r *Registry) parseState(pairs api.KVPairs) (*stateKeys, error) {
	seen := &stateKeys{}
	for _, pair := range pairs {
		var err error
		held := heldKey{session: pair.Session}
		switch key := strings.TrimPrefix(pair.Key, r.prefix); {
		case key == headKey:
			seen.head, err = decode[registry.Head](pair)
		case key == restoreKey:
			var order *registry.RestoreOrder
			if order, err = decode[registry.RestoreOrder](pair); err == nil {
				seen.order = *order
			}
		case pair.Session == "":
		case key == lockKey:
			held.member, err = decode[registry.Member](pair)
			seen.lock = held
		case strings.HasPrefix(key, membersPrefix):
			held.member, err = decode[registry.Member](pair)
			seen.members = append(seen.members, held)
		}
		if errors.Is(err, registry.ErrStoredDamaged) {
			return nil, errors.New(err.Error() + `: delete the keys under ` + r.prefix + " and run 'troupe cluster restore'")
		}
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(seen.members, func(a, b heldKey) int { return cmp.Compare(a.member.Node, b.member.Node) })
	return seen, nil
}

// publish tells every watcher the present state.
func (r *Registry) publish() {
	r.notifying.Lock()
	defer r.notifying.Unlock()
	r.mu.Lock()
	if r.seen == nil {
		r.mu.Unlock()
		return
	}
	state, watchers := r.state(), slices.Clone(r.watchers)
	r.mu.Unlock()
	for _, w := range watchers {
		w.notify(state)
	}
}

// state is called with mu held.
func (r *Registry) state() registry.State {
	seen, m := r.seen, r.membership
	if m != nil && m.refused != nil {
		return registry.State{Err: m.refused}
	}
	if seen.err != nil {
		return registry.State{Err: seen.err}
	}
	if m == nil {
		return seen.stateFor("", registry.Member{})
	}
	state := seen.stateFor(m.session, m.member)
	if m.claimErr != nil && (state.Self == nil || denied(m.claimErr) && m.writeDenied) {
		return registry.State{Err: m.claimErr}
	}
	return state
}

func (r *Registry) Members(reply func([]registry.Member, error)) {
	var members []registry.Member
	r.request(func(err error) { reply(members, err) }, func(ctx context.Context) error {
		seen, err := r.readMembers(ctx)
		if err != nil {
			return err
		}
		for _, held := range seen.members {
			members = append(members, *held.member)
		}
		return nil
	})
}

// readMembers works even if the other keys are damaged.
func (r *Registry) readMembers(ctx context.Context) (*stateKeys, error) {
	pairs, _, err := r.list(statePrefix, reading(ctx))
	if err != nil {
		return nil, err
	}
	return r.parseState(slices.DeleteFunc(pairs, func(pair *api.KVPair) bool { return !strings.HasPrefix(pair.Key, r.prefix+membersPrefix) }))
}

// absentKey is a name that no folder ever holds.
const absentKey = "probe"

// Probe deletes keys that are not there. That needs the right to write them
// and a quorum of the servers, yet it stores nothing and wakes no watch.
func (r *Registry) Probe(reply func(registry.State, error)) {
	var state registry.State
	r.request(func(err error) { reply(state, err) }, func(ctx context.Context) error {
		// Taking over from a dead controller also needs the right to end its session.
		if _, err := r.renew(ctx); err != nil {
			return err
		}
		var operations api.TxnOps
		for _, folder := range []string{statePrefix, logPrefix, chunksPrefix} {
			operations = append(operations, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVDelete, Key: r.prefix + folder + absentKey}})
		}
		operations = append(operations, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: r.prefix + statePrefix}})
		committed, response, _, err := r.client.Txn().Txn(operations, (&api.QueryOptions{}).WithContext(ctx))
		if err != nil {
			return err
		}
		if !committed {
			// No operation has a condition, so only a missing right rolls this transaction back.
			return api.StatusError{Code: http.StatusForbidden, Body: refusal(response)}
		}
		var pairs api.KVPairs
		for _, result := range response.Results {
			pairs = append(pairs, result.KV)
		}
		seen, err := r.parseState(pairs)
		if err != nil {
			return err
		}
		state = seen.stateFor(r.session())
		return nil
	})
}

func refusal(response *api.TxnResponse) string {
	if len(response.Errors) == 0 {
		return "a write was refused"
	}
	return "a write was refused: " + response.Errors[0].What
}
