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

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/troupe-mq/troupe/client"
)

// passwordVariable has no flag, since a command line is seen by every user of a host.
const passwordVariable = "TROUPE_SASL_PASSWORD"

// credentials holds the flags for TLS and sign-in. Each has a variable.
type credentials struct {
	flags *pflag.FlagSet
}

func (c *credentials) register(flags *pflag.FlagSet) {
	c.flags = flags
	flags.Bool("tls", false, "connect by TLS; the other --tls flags imply it ($TROUPE_TLS)")
	flags.String("tls-ca", "", "a PEM `FILE` of authorities to trust in place of the system's ($TROUPE_TLS_CA)")
	flags.String("tls-cert", "", "a PEM `FILE` with the client's certificate ($TROUPE_TLS_CERT)")
	flags.String("tls-key", "", "a PEM `FILE` with its key, if that is kept apart ($TROUPE_TLS_KEY)")
	flags.String("sasl-user", "", "sign in as `NAME` ($TROUPE_SASL_USER)")
	flags.String("sasl-password-file", "", "a `FILE` with the password; else $"+passwordVariable+", or it is asked for")
	flags.String("sasl-mechanism", "", "the `NAME` SCRAM-SHA-512 (default), SCRAM-SHA-256 or PLAIN")
}

// get gives a flag's value or, if the command line lacks it, its variable's.
func (c *credentials) get(p Process, name string) string {
	if c.flags != nil && c.flags.Changed(name) {
		return c.flags.Lookup(name).Value.String()
	}
	return p.Getenv("TROUPE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
}

// tls gives nil for a connection in the clear.
func (c *credentials) tls(p Process) (*tls.Config, error) {
	authorities, certificate, key := c.get(p, "tls-ca"), c.get(p, "tls-cert"), c.get(p, "tls-key")
	asked := c.get(p, "tls")
	// A flag that implies TLS beats a variable that would send the password in the clear.
	if c.flags != nil && !c.flags.Changed("tls") && slices.ContainsFunc([]string{"tls-ca", "tls-cert", "tls-key"}, c.flags.Changed) && authorities+certificate+key != "" {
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
		text, err := os.ReadFile(authorities)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", authorities)
		}
	}
	if certificate != "" {
		pair, err := tls.LoadX509KeyPair(certificate, cmp.Or(key, certificate))
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key take unencrypted PEM: %w", err)
		}
		// Shown even if the broker names other authorities, which would leave the caller anonymous in silence.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

// sasl leaves the password empty if it has to be asked for.
func (c *credentials) sasl(p Process) (client.SASL, error) {
	file := c.get(p, "sasl-password-file")
	sasl := client.SASL{User: c.get(p, "sasl-user"), Password: p.Getenv(passwordVariable), Mechanism: client.Mechanism(strings.ToUpper(c.get(p, "sasl-mechanism")))}
	switch {
	case sasl.User == "" && (file != "" || sasl != client.SASL{}):
		return sasl, Usagef("a password or a mechanism is set, but no user: add --sasl-user NAME")
	case !slices.Contains([]client.Mechanism{"", client.ScramSHA512, client.ScramSHA256, client.Plain}, sasl.Mechanism):
		return sasl, Usagef("--sasl-mechanism must be SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN: Kerberos and OAuth are not supported")
	case file == "":
		return sasl, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return sasl, fmt.Errorf("--sasl-password-file: %w", err)
	}
	sasl.Password = strings.TrimRight(string(text), "\r\n")
	if sasl.Password == "" {
		return sasl, fmt.Errorf("--sasl-password-file: %s is empty", file)
	}
	return sasl, nil
}

// completePassword asks for a password that no file or variable has given.
func (s *Session) completePassword(ctx context.Context, sasl *client.SASL) (err error) {
	if sasl.User == "" || sasl.Password != "" {
		return nil
	}
	if !s.Terminal.In || !s.Terminal.Err {
		return Usagef("there is no password for %s, and no terminal at which to ask: set %s, or use --sasl-password-file", sasl.User, passwordVariable)
	}
	sasl.Password, err = s.AskPassword(ctx, "Password for "+sasl.User)
	return err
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
		// The read goes on until the process ends, and would leave the terminal mute.
		return "", errors.Join(ctx.Err(), term.Restore(terminal, before))
	}
}

// withAdvice names the flags that mend a failure to connect.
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
