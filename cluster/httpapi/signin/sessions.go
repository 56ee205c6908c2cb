package signin

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"
)

const (
	sessionLife = 12 * time.Hour
	// At either bound the oldest session ends, so one user cannot push out the others.
	maxSessions, maxSessionsPerUser = 4096, 32
)

type session struct {
	// digest is the hash of the token, so the time that a comparison takes reveals nothing.
	digest [sha256.Size]byte
	user   string
	// fingerprint identifies the password that the user had at the sign-in.
	fingerprint string
	ends        time.Time
}

// sessions are in one broker's memory, oldest first. The zero value is empty.
type sessions struct {
	mu  sync.Mutex
	all []session
}

// start gives the new session's token.
func (s *sessions) start(user, fingerprint string, now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, func(old session) bool { return !now.Before(old.ends) })
	own, oldest := 0, 0
	for i, other := range slices.Backward(s.all) {
		if other.user == user {
			own, oldest = own+1, i
		}
	}
	if own >= maxSessionsPerUser {
		s.all = slices.Delete(s.all, oldest, oldest+1)
	} else if len(s.all) >= maxSessions {
		s.all = slices.Delete(s.all, 0, 1)
	}
	token := rand.Text()
	s.all = append(s.all, session{sha256.Sum256([]byte(token)), user, fingerprint, now.Add(sessionLife)})
	return token
}

func hasToken(token string) func(session) bool {
	digest := sha256.Sum256([]byte(token))
	return func(s session) bool { return s.digest == digest }
}

func (s *sessions) find(token string, now time.Time) (found session, live bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.all, hasToken(token)); i >= 0 && now.Before(s.all[i].ends) {
		return s.all[i], true
	}
	return session{}, false
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = slices.DeleteFunc(s.all, hasToken(token))
}
