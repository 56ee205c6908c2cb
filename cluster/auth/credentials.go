// Package auth says who a client is and what it may do. It reads the credentials,
// ACLs and quotas of a [metadata.View], so every broker decides alike, and without
// a lock.
//
// This package is the broker's own and may change in any release.
package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
)

const userType = "User:"

// Anonymous is the principal of a client that has not said who it is.
const Anonymous = userType + "ANONYMOUS"

// Principal gives the principal of a user's or a certificate's name.
func Principal(name string) string { return userType + name }

// Credential gives a user's credential for a known mechanism. If there is none it
// gives a decoy, which no password matches and which is the same every time, so
// that a failed sign-in does not tell whether the user exists.
func Credential(view *metadata.View, user string, m rights.Mechanism) (c rights.Credential, known bool) {
	if found := view.Access.User(user).Credential(m); found != nil {
		return *found, true
	}
	mac := hmac.New(sha256.New, view.Access.Decoy[:])
	mac.Write(append([]byte{byte(m)}, user...)) // as a real user has a salt for each mechanism
	// Nobody knows what hashes to zeros.
	none := make([]byte, m.Hash()().Size())
	return rights.Credential{
		Mechanism: m, Iterations: rights.MinIterations, Salt: mac.Sum(nil)[:rights.SaltBytes], StoredKey: none, ServerKey: none,
	}, false
}

// CheckPassword reports whether the password is the user's, under either mechanism.
// It takes some milliseconds, whether or not the user exists, so no actor may call it.
func CheckPassword(view *metadata.View, user, password string) bool {
	for _, m := range rights.Mechanisms() {
		c, known := Credential(view, user, m)
		salted, err := m.SaltPassword(password, c.Salt, c.Iterations)
		if err == nil && hmac.Equal(rights.NewCredential(m, salted, c.Salt, c.Iterations).StoredKey, c.StoredKey) && known {
			return true
		}
	}
	return false
}

// PasswordFingerprint gives a text that changes when the user's password does, and is empty if
// there is no such user. A session that keeps it can tell when to end.
func PasswordFingerprint(view *metadata.View, user string) string {
	u := view.Access.User(user)
	if u == nil {
		return ""
	}
	mac := hmac.New(sha256.New, view.Access.Decoy[:])
	for _, c := range u.Credentials {
		mac.Write(c.StoredKey)
	}
	return hex.EncodeToString(mac.Sum(nil)[:16])
}
