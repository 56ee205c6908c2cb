package client

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Mechanism is the name of a SASL authentication mechanism.
type Mechanism string

const (
	// ScramSHA512 and ScramSHA256 never send the password, and make the broker prove
	// that it knows the user too.
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	// Plain sends the password itself, so use it only with TLS.
	Plain Mechanism = "PLAIN"
)

// SASL holds the credentials with which a client authenticates. The zero value turns authentication off. The
// password is left out when a SASL is printed or logged.
type SASL struct {
	User, Password string
	// Mechanism is [ScramSHA512] by default.
	Mechanism Mechanism
}

// String returns the user and the mechanism.
func (s SASL) String() string {
	if s.User == "" {
		return "no sign-in"
	}
	return fmt.Sprintf("%s by %s", s.User, cmp.Or(s.Mechanism, ScramSHA512))
}

// GoString is String, for the %#v verb.
func (s SASL) GoString() string { return s.String() }

// LogValue implements [slog.LogValuer].
func (s SASL) LogValue() slog.Value { return slog.StringValue(s.String()) }

// credentials returns nil for the zero value.
func (s SASL) credentials() (*cluster.Credentials, error) {
	switch {
	case s == SASL{}:
		return nil, nil
	case s.User == "" || s.Password == "":
		return nil, errors.New("SASL needs both a User and a Password")
	case strings.ContainsRune(s.User+s.Password, 0):
		return nil, errors.New("SASL's User and Password cannot hold a zero byte")
	}
	return cluster.NewCredentials(string(cmp.Or(s.Mechanism, ScramSHA512)), s.User, s.Password)
}
