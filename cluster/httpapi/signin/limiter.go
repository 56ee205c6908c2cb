package signin

import (
	"crypto/sha256"
	"net/netip"
	"sync"
	"time"
)

// maxGuessers bounds the table. When it is full, an entry chosen at random is forgotten.
const maxGuessers = 1 << 14

// rateLimit lets burst wrong passwords through at once, and then one each period.
type rateLimit struct {
	burst  int
	period time.Duration
}

// An address has a limit for each name, so that a script with an old password
// does not lock out its neighbours, and a larger one for all names together. There
// is none for a name alone, with which a stranger could lock a user out.
var (
	perName    = rateLimit{5, 10 * time.Second}
	perAddress = rateLimit{30, 2 * time.Second}
)

type guesser struct {
	rateLimit
	network netip.Prefix
	name    [sha256.Size]byte
}

// guessLimiter limits the rate of wrong passwords. The zero value is ready to use.
type guessLimiter struct {
	mu sync.Mutex
	// restored is when each guesser may use its whole burst again.
	restored map[guesser]time.Time
}

func guessers(from netip.Addr, user string) [2]guesser {
	// One IPv6 host commonly has a whole /64.
	network, _ := from.Prefix(min(from.BitLen(), 64)) // The length is in range.
	return [2]guesser{{perName, network, sha256.Sum256([]byte(user))}, {rateLimit: perAddress, network: network}}
}

// record says how long it is until that address may try a password for the user. If it
// may now, and wrong is set, that counts as one wrong password.
func (g *guessLimiter) record(from netip.Addr, user string, wrong bool, now time.Time) (wait time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	both := guessers(from, user)
	for _, who := range both {
		if restored, known := g.restored[who]; known {
			wait = max(wait, restored.Sub(now)-time.Duration(who.burst-1)*who.period)
		}
	}
	if wait > 0 || !wrong {
		return wait
	}
	if g.restored == nil {
		g.restored = make(map[guesser]time.Time)
	}
	for _, who := range both {
		restored, known := g.restored[who]
		if !known && len(g.restored) >= maxGuessers {
			for other := range g.restored {
				delete(g.restored, other)
				break
			}
		}
		if restored.Before(now) {
			restored = now
		}
		g.restored[who] = restored.Add(who.period)
	}
	return 0
}
