package client

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Mechanism is a way to prove a password. Its value is the mechanism's SASL name.
type Mechanism string

const (
	// ScramSHA512 and ScramSHA256 never send the password, and make the broker prove
	// that it knows the user too.
	ScramSHA512 Mechanism = "SCRAM-SHA-512"
	ScramSHA256 Mechanism = "SCRAM-SHA-256"
	// Plain sends the password itself, so it belongs inside TLS.
	Plain Mechanism = "PLAIN"
)

// SASL says as whom a client signs in. With the zero value it does not. Printed or
// logged, it leaves the password out.
type SASL struct {
	User, Password string
	// Mechanism is [ScramSHA512] by default.
	Mechanism Mechanism
}

// String gives the user and the mechanism.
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

// account gives nil for the zero value.
func (s SASL) account() (*cluster.Account, error) {
	switch {
	case s == SASL{}:
		return nil, nil
	case s.User == "" || s.Password == "":
		return nil, errors.New("SASL needs both a User and a Password")
	case strings.ContainsRune(s.User+s.Password, 0):
		return nil, errors.New("SASL's User and Password cannot hold a zero byte")
	}
	return cluster.NewAccount(string(cmp.Or(s.Mechanism, ScramSHA512)), s.User, s.Password)
}
