// Package secure is the broker's TLS: certificates that follow their files,
// connections that move many records to a system call, and the principal that a
// client's certificate names.
//
// This package is the broker's own and may change in any release.
package secure

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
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
		if next := leaf(config); !next.Equal(leaf(id.current.Load())) && (now.Before(next.NotBefore) || now.After(next.NotAfter)) {
			err = fmt.Errorf("the new certificate is valid only from %s to %s", next.NotBefore.Format(time.RFC3339), next.NotAfter.Format(time.RFC3339))
		} else {
			id.current.Store(config)
			id.digest, id.problem = digest, ""
			id.log.Info("reloaded the TLS certificates", "subject", next.Subject.String(), "expires", next.NotAfter)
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

// maxPEM is several times the size of a system's whole list of authorities.
const maxPEM = 4 << 20

// source is PEM text and where it came from. No error shows the text.
type source struct {
	name string
	text []byte
}

// readSource gives the file if one is named, and otherwise the value of key.
func readSource(file string, value settings.Secret, key string) (source, error) {
	if file == "" {
		return source{key, []byte(value.Reveal())}, nil
	}
	if strings.Contains(file, "-----") {
		return source{}, fmt.Errorf("a setting that takes the name of a file holds PEM text: use %s for that", key)
	}
	f, err := os.Open(file)
	if err != nil {
		return source{}, err
	}
	text, err := io.ReadAll(io.LimitReader(f, maxPEM+1))
	if len(text) > maxPEM {
		err = fmt.Errorf("%s is larger than %d bytes", file, maxPEM)
	}
	return source{file, text}, errors.Join(err, f.Close())
}

// pemBlock needs no line breaks, which a settings file takes out of a value.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

// blocks gives the blocks whose type ends in kind. Any damage is an error, since a file that
// is half written must not be taken for a shorter one.
func (s source) blocks(kind string) ([]*pem.Block, error) {
	if bytes.HasPrefix(s.text, []byte{0xfe, 0xed, 0xfe, 0xed}) || bytes.HasPrefix(s.text, []byte{0x30, 0x82}) {
		return nil, fmt.Errorf("%s is a Java key store or DER, and only PEM is supported: docs/security.md says how to convert it", s.name)
	}
	found := pemBlock.FindAllSubmatch(s.text, -1)
	if bytes.Count(s.text, []byte("-----BEGIN ")) != len(found) {
		return nil, fmt.Errorf("%s has a PEM block with no end", s.name)
	}
	var blocks []*pem.Block
	for _, parts := range found {
		if !bytes.HasSuffix(parts[1], []byte(kind)) {
			continue
		}
		if bytes.HasPrefix(parts[1], []byte("ENCRYPTED")) || bytes.Contains(parts[2], []byte("DEK-Info:")) {
			return nil, fmt.Errorf("the key in %s is encrypted: decrypt it with `openssl pkey`, and let only the broker read it", s.name)
		}
		der, err := base64.StdEncoding.DecodeString(string(bytes.Join(bytes.Fields(parts[2]), nil)))
		if err != nil {
			return nil, fmt.Errorf("%s has a damaged PEM block: %w", s.name, err)
		}
		blocks = append(blocks, &pem.Block{Type: string(parts[1]), Bytes: der})
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s holds no PEM %s", s.name, strings.ToLower(kind))
	}
	return blocks, nil
}

func (s source) certificates() ([]*x509.Certificate, error) {
	blocks, err := s.blocks("CERTIFICATE")
	if err != nil {
		return nil, err
	}
	certificates := make([]*x509.Certificate, len(blocks))
	for i, block := range blocks {
		if certificates[i], err = x509.ParseCertificate(block.Bytes); err != nil {
			return nil, fmt.Errorf("certificate %d of %s: %w", i+1, s.name, err)
		}
	}
	return certificates, nil
}

func keyPair(chain, key source) (tls.Certificate, error) {
	certificates, err := chain.certificates()
	if err != nil {
		return tls.Certificate{}, err
	}
	keys, err := key.blocks("PRIVATE KEY")
	if err != nil {
		return tls.Certificate{}, err
	}
	var text []byte
	for _, c := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	pair, err := tls.X509KeyPair(text, pem.EncodeToMemory(keys[0]))
	if err != nil {
		return pair, fmt.Errorf("the first certificate of %s and the key of %s: %w", chain.name, key.name, err)
	}
	pair.Leaf = certificates[0]
	return pair, nil
}
