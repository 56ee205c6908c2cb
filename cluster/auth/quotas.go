package auth

import (
	"cmp"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
)

// Flow is the direction of the bytes that a quota counts.
type Flow uint8

// The flows.
const (
	Produced Flow = iota
	Fetched
)

// Account names the clients that share one quota.
type Account struct {
	flow Flow
	// A part that the quota leaves out is empty, with its flag false.
	user, clientID     string
	byUser, byClientID bool
}

// Quota is the quota that binds a client. The zero value is none.
type Quota struct {
	Account Account
	// Rate is in bytes a second.
	Rate int64
	// burst is how many seconds' worth a client that has been idle may use at once.
	burst float64
}

// precedence is Kafka's order of the scopes of user and client ID, strongest first.
var precedence = [...][2]rights.QuotaScope{
	{rights.QuotaNamed, rights.QuotaNamed},
	{rights.QuotaNamed, rights.QuotaDefault},
	{rights.QuotaNamed, rights.QuotaShared},
	{rights.QuotaDefault, rights.QuotaNamed},
	{rights.QuotaDefault, rights.QuotaDefault},
	{rights.QuotaDefault, rights.QuotaShared},
	{rights.QuotaShared, rights.QuotaNamed},
	{rights.QuotaShared, rights.QuotaDefault},
}

// QuotaOf finds the most specific quota that has a rate for a client's flow.
// Super users have quotas like anyone else.
func QuotaOf(view *metadata.View, flow Flow, principal, clientID string) Quota {
	user := strings.TrimPrefix(cmp.Or(principal, Anonymous), userType)
	part := func(scope rights.QuotaScope, name string) rights.QuotaPart {
		if scope != rights.QuotaNamed {
			name = ""
		}
		return rights.QuotaPart{Scope: scope, Name: name}
	}
	for _, scopes := range precedence {
		quota := view.Access.Quota(rights.QuotaEntity{User: part(scopes[0], user), ClientID: part(scopes[1], clientID)})
		rate := quota.Produce
		if flow == Fetched {
			rate = quota.Fetch
		}
		if rate <= 0 {
			continue
		}
		account := Account{flow: flow, byUser: scopes[0] != rights.QuotaShared, byClientID: scopes[1] != rights.QuotaShared}
		if account.byUser {
			account.user = user
		}
		if account.byClientID {
			account.clientID = clientID
		}
		s := &view.Settings.Access
		return Quota{Account: account, Rate: rate, burst: float64(s.QuotaWindows-1) * s.QuotaWindow.Seconds()}
	}
	return Quota{}
}

const (
	// maxUsageBytes bounds the memory of a Usage, since clients choose their IDs. Past it, a
	// user's new client IDs share one account.
	maxUsageBytes = 16 << 20
	accountBytes  = 128
	sweepInterval = 10 * time.Second
)

// Usage counts the bytes that one broker's clients have used. The zero value is
// ready, and it is safe for concurrent use.
type Usage struct {
	mu       sync.Mutex
	balances map[Account]balance
	bytes    int
	swept    time.Time
}

// balance is how many bytes an account has used beyond what its rate has allowed so far.
type balance struct {
	excess, rate float64
	at           time.Time
}

func (b balance) excessAt(now time.Time) float64 {
	return max(b.excess-b.rate*max(now.Sub(b.at).Seconds(), 0), 0)
}

func (a Account) size() int { return accountBytes + len(a.user) + len(a.clientID) }

// Charge counts bytes, which may be none, against a quota. It gives the time
// until the account is within its quota again, in whole milliseconds that fit
// Kafka's throttle time.
func (u *Usage) Charge(a Quota, bytes int, now time.Time) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.balances == nil {
		u.balances, u.swept = make(map[Account]balance), now
	}
	if now.Sub(u.swept) >= sweepInterval {
		u.sweep(now)
	}
	b, open := u.balances[a.Account]
	if !open && u.bytes >= maxUsageBytes {
		a.Account.clientID = ""
		b, open = u.balances[a.Account]
	}
	if !open {
		u.bytes += a.Account.size()
	}
	if b.at.After(now) {
		now = b.at // another connection read the clock later, and came first
	}
	b = balance{excess: b.excessAt(now) + float64(bytes), rate: float64(a.Rate), at: now}
	u.balances[a.Account] = b
	millis := math.Ceil(b.excess*1000/b.rate - a.burst*1000)
	return time.Duration(min(max(millis, 0), math.MaxInt32)) * time.Millisecond
}

// sweep forgets the accounts that are within their rate.
func (u *Usage) sweep(now time.Time) {
	u.swept = now
	maps.DeleteFunc(u.balances, func(a Account, b balance) bool {
		withinRate := b.excessAt(now) == 0
		if withinRate {
			u.bytes -= a.size()
		}
		return withinRate
	})
}
