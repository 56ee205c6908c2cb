package kafkaapi

import (
	"errors"
	"strings"
	"sync"

	"github.com/troupe-mq/troupe/cluster/auth"
)

const (
	// The checks that may wait, in all and from one address.
	maxChecks, maxChecksPerHost = 4096, 1024
	// restAfterFailure is how many times as long as a failed check took the next must
	// wait, so wrong passwords get a quarter of one core at most.
	restAfterFailure = 3
)

var (
	// ErrBadPassword does not tell an unknown user from a wrong password.
	ErrBadPassword = errors.New("wrong user name or password")
	// ErrBusy means that a password was not checked.
	ErrBusy      = errors.New("too many passwords are waiting to be checked")
	errAbandoned = errors.New("the client left before its password was checked")
)

type passwordCheck struct {
	user, password string
	abandoned      func() bool
	done           func(error)
}

// passwordQueue stretches passwords one at a time, in the background. That takes
// milliseconds, and any stranger can ask for it. Addresses take turns, so one that
// floods the queue delays another by a single check.
type passwordQueue struct {
	mu      sync.Mutex
	byHost  map[string][]*passwordCheck
	turns   []string // the hosts in byHost
	waiting int
	working bool
}

// CheckPassword tells done, on any goroutine, whether a user has that password: with
// nil, [ErrBadPassword] or [ErrBusy]. host is the address of whoever asks.
func (g *Gateway) CheckPassword(host, user, password string, done func(error)) {
	g.checkPassword(host, &passwordCheck{user: user, password: password, abandoned: func() bool { return false }, done: done})
}

func (g *Gateway) checkPassword(host string, check *passwordCheck) {
	switch queued, first := g.passwords.push(strings.TrimPrefix(host, "/"), check); {
	case !queued:
		check.done(ErrBusy)
	case first:
		g.runtime.Go(g.checkPasswords)
	}
}

func (g *Gateway) checkPasswords() {
	for check := g.passwords.pop(); check != nil; check = g.passwords.pop() {
		switch began := g.runtime.Now(); {
		case check.abandoned():
			check.done(errAbandoned)
		case auth.CheckPassword(g.backend.View(), check.user, check.password):
			check.done(nil)
		default:
			rest := restAfterFailure * g.runtime.Now().Sub(began)
			check.done(ErrBadPassword)
			g.runtime.AfterFunc(rest, func() { g.runtime.Go(g.checkPasswords) })
			return
		}
	}
}

// push says with first that the caller has to start the work.
func (q *passwordQueue) push(host string, check *passwordCheck) (queued, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	own := q.byHost[host]
	// An address with nothing waiting has room of its own, so that a few cannot shut out the rest.
	if len(own) >= maxChecksPerHost || q.waiting >= maxChecks || len(own) > 0 && q.waiting >= maxChecks/2 {
		return false, false
	}
	if q.byHost == nil {
		q.byHost = make(map[string][]*passwordCheck)
	}
	if len(own) == 0 {
		q.turns = append(q.turns, host)
	}
	q.byHost[host] = append(own, check)
	q.waiting++
	first, q.working = !q.working, true
	return true, first
}

// pop gives nil when the work is over.
func (q *passwordQueue) pop() *passwordCheck {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting == 0 {
		q.working = false
		return nil
	}
	host := q.turns[0]
	own := q.byHost[host]
	check := own[0]
	own[0], q.turns = nil, q.turns[1:]
	q.waiting--
	if len(own) == 1 {
		delete(q.byHost, host)
	} else {
		q.byHost[host], q.turns = own[1:], append(q.turns, host)
	}
	return check
}
