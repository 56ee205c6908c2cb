// Package secure is the broker's TLS: certificates that follow their files,
// connections that move many records to a system call, and the principal that a
// client's certificate names.
//
// This package is the broker's own and may change in any release.
package secure

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	// remindEvery is how often a problem that lasts is logged again.
	remindEvery = time.Hour
	// expiryNotice is how long before a certificate expires the warnings start. For a short-lived
	// one they start in the last tenth of its life.
	expiryNotice = 14 * 24 * time.Hour
)

// Identity is the certificate of one port, and the authorities that it trusts.
type Identity struct {
	settings *settings.TLS
	log      *slog.Logger
	current  atomic.Pointer[tls.Config]

	// These belong to the caller of Reload.
	digest   [sha256.Size]byte // of the text that current was made from
	problem  string            // what was last logged
	remindAt time.Time
}

// Load reads a port's certificates. log should say which port it is.
func Load(s *settings.TLS, log *slog.Logger) (*Identity, error) {
	id := &Identity{settings: s, log: log}
	config, digest, err := id.read()
	if err != nil {
		return nil, err
	}
	id.current.Store(config)
	id.digest = digest
	return id, nil
}

// Reload loads files that have changed, for later connections. Files that are
// not usable change nothing, and are logged. Calls must not overlap.
func (id *Identity) Reload(now time.Time) {
	config, digest, err := id.read()
	if config != nil {
		if err = id.checkReplacement(leaf(config), now); err == nil {
			id.current.Store(config)
			id.digest, id.problem = digest, ""
			id.log.Info("reloaded the TLS certificates", "subject", leaf(config).Subject.String(), "expires", leaf(config).NotAfter)
		}
	}
	inUse := leaf(id.current.Load())
	switch left := inUse.NotAfter.Sub(now); {
	case err != nil:
		if id.shouldLog(err.Error(), now) {
			id.log.Error("cannot use the TLS files as they are now, so the old certificates stay in use", "error", err, "old_expires", inUse.NotAfter)
		}
	case left < 0:
		if id.shouldLog("expired", now) {
			id.log.Error("the TLS certificate has expired, so clients refuse it", "expired", inUse.NotAfter)
		}
	case left < min(expiryNotice, inUse.NotAfter.Sub(inUse.NotBefore)/10):
		if id.shouldLog("expiring", now) {
			id.log.Warn("the TLS certificate expires soon", "expires", inUse.NotAfter)
		}
	default:
		id.problem = ""
	}
}

func (id *Identity) checkReplacement(next *x509.Certificate, now time.Time) error {
	if !next.Equal(leaf(id.current.Load())) && (now.Before(next.NotBefore) || now.After(next.NotAfter)) {
		return fmt.Errorf("the new certificate is valid only from %s to %s", next.NotBefore.Format(time.RFC3339), next.NotAfter.Format(time.RFC3339))
	}
	return nil
}

func (id *Identity) shouldLog(problem string, now time.Time) bool {
	if problem == id.problem && now.Before(id.remindAt) {
		return false
	}
	id.problem, id.remindAt = problem, now.Add(remindEvery)
	return true
}

func leaf(config *tls.Config) *x509.Certificate { return config.Certificates[0].Leaf }

var clientAuth = map[string]tls.ClientAuthType{
	settings.ClientAuthNone:      tls.NoClientCert,
	settings.ClientAuthRequested: tls.VerifyClientCertIfGiven,
	settings.ClientAuthRequired:  tls.RequireAndVerifyClientCert,
}

// read loads the files. It gives a nil config if they have not changed.
func (id *Identity) read() (config *tls.Config, digest [sha256.Size]byte, err error) {
	s := id.settings
	chain, chainErr := readSource(s.KeystoreFile, s.Chain, "ssl.keystore.certificate.chain")
	key, keyErr := readSource(s.KeyFile, s.Key, "ssl.keystore.key")
	trusted, trustedErr := readSource(s.TruststoreFile, s.Authorities, "ssl.truststore.certificates")
	if err := errors.Join(chainErr, keyErr, trustedErr); err != nil {
		return nil, digest, err
	}
	digest = sha256.Sum256(fmt.Appendf(nil, "%q%q%q", chain.text, key.text, trusted.text))
	if digest == id.digest {
		return nil, digest, nil
	}
	if s.KeyFile == "" && len(key.text) == 0 {
		key = chain
	}
	pair, err := keyPair(chain, key)
	if err != nil {
		return nil, digest, err
	}
	var authorities *x509.CertPool // nil is the system's
	if s.TruststoreFile != "" || len(trusted.text) > 0 {
		certificates, err := trusted.certificates()
		if err != nil {
			return nil, digest, err
		}
		authorities = x509.NewCertPool()
		for _, c := range certificates {
			authorities.AddCert(c)
		}
	}
	return &tls.Config{
		Certificates: []tls.Certificate{pair},
		RootCAs:      authorities, ClientCAs: authorities, ClientAuth: clientAuth[s.ClientAuth],
		MinVersion: s.MinVersion, MaxVersion: s.MaxVersion, CipherSuites: s.Suites,
		// Connections live long, and a ticket would stay valid after its certificate authority was removed.
		SessionTicketsDisabled: true,
		// A frame is of no use until all of it has come, so small records gain nothing.
		DynamicRecordSizingDisabled: true,
	}, digest, nil
}

// Server gives a config for the listening end, which follows reloads.
func (id *Identity) Server() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return id.current.Load(), nil }}
}

// Client gives a config for one connection to host.
func (id *Identity) Client(host string) *tls.Config {
	config := id.current.Load().Clone()
	config.ServerName = host
	if !id.settings.CheckHost {
		// crypto/tls checks the chain and the name together or not at all.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, c := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(c)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	return config
}
