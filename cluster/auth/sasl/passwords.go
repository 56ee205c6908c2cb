package sasl

import (
	"errors"
	"strings"
	"sync"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages/metadata"
)

const (
	// These bound the checks that may wait, in all and from one address.
	maxChecks, maxChecksPerHost = 4096, 1024
	// pauseAfterFailure is how many times as long as a failed check took the next must
	// wait, so wrong passwords get a quarter of one core at most.
	pauseAfterFailure = 3
)

var (
	// ErrBadPassword does not tell an unknown user from a wrong password.
	ErrBadPassword = errors.New("wrong user name or password")
	// ErrBusy means that a password was not checked.
	ErrBusy      = errors.New("too many passwords are waiting to be checked")
	errAbandoned = errors.New("the client left before its password was checked")
)

// Authenticator checks the passwords of one broker's clients.
type Authenticator struct {
	Runtime stage.Runtime
	View    func() *metadata.View
	queue   passwordQueue
}

type passwordCheck struct {
	user, password string
	abandoned      func() bool
	done           func(error)
}

// passwordQueue has passwords hashed one at a time, in the background. That takes milliseconds,
// and any unauthenticated client can ask for it. Addresses take turns, so one that floods the
// queue delays another by a single check.
type passwordQueue struct {
	mu      sync.Mutex
	byHost  map[string][]*passwordCheck
	turns   []string // the hosts in byHost
	waiting int
	working bool
}

// CheckPassword tells done, on any goroutine, whether a user has that password: with
// nil, [ErrBadPassword] or [ErrBusy]. host is the address of whoever asks.
func (a *Authenticator) CheckPassword(host, user, password string, done func(error)) {
	a.enqueue(host, &passwordCheck{user: user, password: password, abandoned: func() bool { return false }, done: done})
}

func (a *Authenticator) enqueue(host string, check *passwordCheck) {
	switch queued, first := a.queue.push(strings.TrimPrefix(host, "/"), check); {
	case !queued:
		check.done(ErrBusy)
	case first:
		a.Runtime.Go(a.checkPasswords)
	}
}

func (a *Authenticator) checkPasswords() {
	for check := a.queue.pop(); check != nil; check = a.queue.pop() {
		switch began := a.Runtime.Now(); {
		case check.abandoned():
			check.done(errAbandoned)
		case auth.CheckPassword(a.View(), check.user, check.password):
			check.done(nil)
		default:
			pause := pauseAfterFailure * a.Runtime.Now().Sub(began)
			check.done(ErrBadPassword)
			a.Runtime.AfterFunc(pause, func() { a.Runtime.Go(a.checkPasswords) })
			return
		}
	}
}

// push queues a check if there is room. first says that the caller has to start the worker.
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

// pop gives the next check, or nil when the worker should end.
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
