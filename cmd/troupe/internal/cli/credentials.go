package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/term"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/messages/textfile"
)

// passwordVariable has no flag, since a command line is seen by every user of a host.
const passwordVariable = "TROUPE_SASL_PASSWORD"

// tlsConfig gives nil for a connection without TLS.
func (s *Session) tlsConfig() (*tls.Config, error) {
	authorities, certificate, key := s.option("tls-ca"), s.option("tls-cert"), s.option("tls-key")
	asked := s.option("tls")
	// A flag that implies TLS beats a variable that would send the password in the clear.
	if !s.flags.Changed("tls") && slices.ContainsFunc([]string{"tls-ca", "tls-cert", "tls-key"}, s.flags.Changed) && authorities+certificate+key != "" {
		asked = "true"
	}
	wanted, err := strconv.ParseBool(cmp.Or(asked, strconv.FormatBool(authorities+certificate+key != "")))
	switch {
	case err != nil:
		return nil, Usagef("TROUPE_TLS must be true or false")
	case !wanted:
		return nil, nil
	case key != "" && certificate == "":
		return nil, Usagef("--tls-key needs --tls-cert")
	}
	config := new(tls.Config)
	if authorities != "" {
		text, err := textfile.ReadFile(authorities)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(text)) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", authorities)
		}
	}
	if certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, cmp.Or(key, certificate))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key take unencrypted PEM: %w", err)
		}
		// Go would hold the certificate back if the broker names other authorities, and the caller
		// would be anonymous without being told. So it is always sent.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

// saslConfig asks for the password if no file or variable gives it.
func (s *Session) saslConfig(ctx context.Context) (sasl client.SASL, err error) {
	file := s.option("sasl-password-file")
	sasl = client.SASL{User: s.option("sasl-user"), Password: s.Getenv(passwordVariable), Mechanism: client.Mechanism(strings.ToUpper(s.option("sasl-mechanism")))}
	switch {
	case sasl.User == "" && (file != "" || sasl != client.SASL{}):
		return sasl, Usagef("a password or a mechanism is set, but no user: add --sasl-user NAME")
	case !slices.Contains([]client.Mechanism{"", client.ScramSHA512, client.ScramSHA256, client.Plain}, sasl.Mechanism):
		return sasl, Usagef("--sasl-mechanism must be SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN: Kerberos and OAuth are not supported")
	case file != "":
		text, err := textfile.ReadFile(file)
		sasl.Password = strings.TrimRight(text, "\r\n")
		if err != nil || sasl.Password == "" {
			return sasl, fmt.Errorf("--sasl-password-file: %w", cmp.Or(err, fmt.Errorf("%s is empty", file)))
		}
	case sasl.User == "" || sasl.Password != "":
	case !s.Terminal.In || !s.Terminal.Err:
		return sasl, Usagef("there is no password for %s, and no terminal at which to ask: set %s, or use --sasl-password-file", sasl.User, passwordVariable)
	default:
		sasl.Password, err = s.AskPassword(ctx, "Password for "+sasl.User)
	}
	return sasl, err
}

// AskPassword reads a line from the terminal without showing it.
func (s *Session) AskPassword(ctx context.Context, prompt string) (string, error) {
	file, ok := s.Stdin.(*os.File)
	if !ok {
		return "", errors.New("standard input is not a terminal")
	}
	terminal := int(file.Fd())
	before, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(s.Stderr, "%s: ", oneLine(prompt))
	defer fmt.Fprintln(s.Stderr)
	var typed []byte
	read := make(chan error, 1)
	go func() {
		var err error
		typed, err = term.ReadPassword(terminal)
		read <- err
	}()
	select {
	case err := <-read:
		return string(typed), err
	case <-ctx.Done():
		// The read goes on until the process ends, and would leave the terminal's echo off.
		return "", errors.Join(ctx.Err(), term.Restore(terminal, before))
	}
}

// withAdvice names the flags that fix a failure to connect.
func withAdvice(err error, config client.Config) error {
	var advice string
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, misnamed := errors.AsType[x509.HostnameError](err)
	_, alerted := errors.AsType[tls.AlertError](err)
	switch {
	case unknown:
		advice = "name its authority with --tls-ca FILE"
	case misnamed:
		advice = "the broker's certificate must name the address that it advertises, and the one after -b"
	case alerted:
		advice = "give one with --tls-cert FILE"
	case errors.Is(err, client.ErrTLS) && config.TLS == nil:
		advice = "add --tls, or --tls-ca FILE"
	case errors.Is(err, client.ErrSignIn) && config.SASL.User == "":
		advice = "add --sasl-user NAME"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, advice)
}
