package rights

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"strings"
)

// Mechanism is a variant of SCRAM, numbered as in Kafka's protocol.
type Mechanism int8

// The mechanisms for which a user may have a credential.
const (
	ScramSHA256 Mechanism = 1
	ScramSHA512 Mechanism = 2
)

// Kafka's bounds on the rounds with which a password is salted.
const (
	MinIterations = 4096
	MaxIterations = 16384
)

// SaltBytes is the length of the salts that Troupe draws.
const SaltBytes = 16

// Mechanisms lists the mechanisms, in order of number.
func Mechanisms() []Mechanism { return []Mechanism{ScramSHA256, ScramSHA512} }

// ParseMechanism returns the mechanism with a SASL name, in any case.
func ParseMechanism(name string) (Mechanism, bool) {
	for _, m := range Mechanisms() {
		if strings.EqualFold(name, m.String()) {
			return m, true
		}
	}
	return 0, false
}

// String returns the mechanism's SASL name.
func (m Mechanism) String() string {
	switch m {
	case ScramSHA256:
		return "SCRAM-SHA-256"
	case ScramSHA512:
		return "SCRAM-SHA-512"
	default:
		return "UNKNOWN"
	}
}

// Hash returns the mechanism's hash function, or nil if the mechanism is unknown.
func (m Mechanism) Hash() func() hash.Hash {
	switch m {
	case ScramSHA256:
		return sha256.New
	case ScramSHA512:
		return sha512.New
	default:
		return nil
	}
}

// SaltPassword returns SCRAM's SaltedPassword, in some milliseconds. Like Kafka, it
// takes the password's bytes as they are, without SASLprep.
func (m Mechanism) SaltPassword(password string, salt []byte, iterations int32) ([]byte, error) {
	h := m.Hash()
	if h == nil {
		return nil, fmt.Errorf("SCRAM mechanism %d is unknown", m)
	}
	return pbkdf2.Key(h, password, salt, int(iterations), h().Size())
}

// Credential is what a server keeps of a password (RFC 5802). It is not enough to
// sign in with, but guesses can be tried against it, so it is never shown.
type Credential struct {
	Mechanism  Mechanism `msgpack:"mechanism"`
	Iterations int32     `msgpack:"iterations"`
	Salt       []byte    `msgpack:"salt"`
	StoredKey  []byte    `msgpack:"stored"`
	ServerKey  []byte    `msgpack:"server"`
}

// NewCredential derives a credential from a salted password. m must be known.
func NewCredential(m Mechanism, saltedPassword, salt []byte, iterations int32) Credential {
	key := func(name string) []byte {
		mac := hmac.New(m.Hash(), saltedPassword)
		mac.Write([]byte(name))
		return mac.Sum(nil)
	}
	stored := m.Hash()()
	stored.Write(key("Client Key"))
	return Credential{Mechanism: m, Iterations: iterations, Salt: salt, StoredKey: stored.Sum(nil), ServerKey: key("Server Key")}
}

// User is a name that can sign in.
type User struct {
	Name string `msgpack:"name"`
	// Credentials is in order of mechanism. A user without any does not exist.
	Credentials []Credential `msgpack:"credentials"`
	// Super marks a bootstrap user, to whom no ACL applies.
	Super bool `msgpack:"super,omitempty"`
}

// Compare orders users by name.
func (u User) Compare(v User) int { return strings.Compare(u.Name, v.Name) }

// Key returns the user with only its name.
func (u User) Key() User { return User{Name: u.Name} }

// NewUser returns a user who has the password under every mechanism. Each mechanism gets its own salt,
// derived from the random seed, so that the user looks like one that a client has created.
func NewUser(name, password string, seed []byte) (User, error) {
	user := User{Name: name}
	for _, m := range Mechanisms() {
		sum := sha256.Sum256(append([]byte{byte(m)}, seed...))
		salt := sum[:SaltBytes]
		salted, err := m.SaltPassword(password, salt, MinIterations)
		if err != nil {
			return User{}, fmt.Errorf("salt the password of user %q: %w", name, err)
		}
		user.Credentials = append(user.Credentials, NewCredential(m, salted, salt, MinIterations))
	}
	return user, nil
}

// Credential returns the user's credential for a mechanism, or nil. u may be nil.
func (u *User) Credential(m Mechanism) *Credential {
	if u != nil {
		for i := range u.Credentials {
			if u.Credentials[i].Mechanism == m {
				return &u.Credentials[i]
			}
		}
	}
	return nil
}
