package testkit

import (
	"crypto/tls"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
)

// TLS makes the brokers speak only TLS, to clients and to each other, with a
// certificate made for the test. [Cluster.TLSConfig] trusts it.
func TLS() Option { return func(o *options) { o.tls = true } }

// SASL makes clients authenticate, by SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN, and enforces ACLs. The cluster
// starts with this one user, who is a superuser.
func SASL(user, password string) Option {
	return func(o *options) { o.sasl, o.settings["bootstrap.user"] = true, user+":"+password }
}

// TLSConfig returns a new config with which a client trusts the brokers, or nil for a
// cluster without [TLS]. It may be called from any goroutine.
func (c *Cluster) TLSConfig() *tls.Config {
	if c.authority == nil {
		return nil
	}
	return c.authority.Client()
}

// issueCertificate adds the settings that the TLS option needs, unless the test has set them.
func (c *Cluster) issueCertificate() {
	c.t.Helper()
	if !c.options.tls {
		return
	}
	c.authority = securetest.NewAuthority(c.t)
	for key, value := range map[string]string{
		"ssl.keystore.location":        c.authority.Issue(c.t, "broker").File,
		"peer.ssl.truststore.location": c.authority.File,
		"peer.tls":                     "required",
	} {
		if _, set := c.options.settings[key]; !set {
			c.options.settings[key] = value
		}
	}
}

// protocol names the brokers' one listener.
func (o *options) protocol() string {
	protocol := "PLAINTEXT"
	if o.tls {
		protocol = "SSL"
	}
	if o.sasl {
		protocol = "SASL_" + protocol
	}
	return protocol
}
