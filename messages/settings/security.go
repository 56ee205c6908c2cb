package settings

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Security is how a listener protects its connections. What it does not use is nil.
type Security struct {
	TLS  *TLS
	SASL *SASL
}

// Authenticates reports whether a client can be anybody but the anonymous user.
func (s Security) Authenticates() bool {
	return s.SASL != nil || s.TLS != nil && s.TLS.ClientAuth != ClientAuthNone
}

// The values of ssl.client.auth.
const (
	ClientAuthNone      = "none"
	ClientAuthRequested = "requested"
	ClientAuthRequired  = "required"
)

// The values of peer.tls.
const (
	PeerTLSOff      = "off"
	PeerTLSOptional = "optional"
	PeerTLSRequired = "required"
)

// TLS is the ssl.* settings of one port. Each PEM comes from a file or from a value.
type TLS struct {
	KeystoreFile, KeyFile, TruststoreFile string
	Chain, Key, Authorities               Secret

	ClientAuth string
	Rules      PrincipalRules
	// CheckHost says whether a peer's certificate must name the address that was dialed.
	CheckHost              bool
	MinVersion, MaxVersion uint16
	// Suites is empty for the default.
	Suites []uint16
}

// SASL is the sign-in settings of one listener.
type SASL struct {
	Mechanisms []string
	// Lifetime is 0 for a session that never ends.
	Lifetime     time.Duration
	MaxFrame     int32
	FailureDelay time.Duration
	Timeout      time.Duration
}

// Secret is text that is behind a pointer, so that printing the settings shows an address.
type Secret struct{ text *string }

// Reveal gives the text, which is empty if none was set.
func (s Secret) Reveal() string { return *cmp.Or(s.text, new("")) }

// Transport is the settings of TLS and of sign-in.
type Transport struct {
	// Listeners has an entry for each listener that is opened.
	Listeners map[string]Security
	// PeerTLS is nil if PeerMode is off, as HTTPTLS is without http.tls.
	PeerMode         string
	PeerTLS, HTTPTLS *TLS
	// SignInTimeout bounds a TLS handshake, and a SASL exchange.
	SignInTimeout time.Duration

	// tls and sasl are what a port gets unless it says otherwise.
	tls                          TLS
	sasl                         SASL
	https                        bool
	interProtocol, interListener string
}

func tlsKeys(t *TLS) []key {
	return []key{
		{name: "ssl.keystore.type", def: "PEM", parser: pemOnly(), doc: "Java key stores are not supported."},
		{name: "ssl.keystore.location", parser: text(&t.KeystoreFile),
			doc: "A PEM file with the certificate, the rest of its chain, and its unencrypted key. It is read again when it changes, as are the other files."},
		{name: "ssl.keystore.key.location", parser: text(&t.KeyFile),
			doc: "Troupe's own. A PEM file with the key, where that is kept apart from the certificate."},
		{name: "ssl.keystore.certificate.chain", parser: secret(&t.Chain), doc: "The certificate and its chain as PEM text, in place of a file."},
		{name: "ssl.keystore.key", parser: secret(&t.Key), doc: "Its key as PEM text."},
		{name: "ssl.truststore.type", def: "PEM", parser: pemOnly(), doc: "Java trust stores are not supported."},
		{name: "ssl.truststore.location", parser: text(&t.TruststoreFile),
			doc: "A PEM file with the authorities that sign clients' and peers' certificates. For peers the default is the system's."},
		{name: "ssl.truststore.certificates", parser: secret(&t.Authorities), doc: "Those authorities as PEM text, in place of a file."},
		{name: "ssl.client.auth", def: ClientAuthNone, parser: anyCase(choice(&t.ClientAuth, ClientAuthNone, ClientAuthRequested, ClientAuthRequired)),
			doc: "Whether an `SSL` listener asks for a client's certificate, which then gives the principal. For `SASL_SSL` it counts only under the listener's prefix."},
		{name: "ssl.principal.mapping.rules", def: "DEFAULT", parser: principalRules(&t.Rules),
			doc: "How a certificate's subject becomes a user's name. The first rule that matches decides, and `DEFAULT` keeps the whole subject."},
		{name: "ssl.enabled.protocols", def: "TLSv1.2,TLSv1.3", parser: tlsVersions(t), doc: "The versions of TLS that are spoken."},
		{name: "ssl.cipher.suites", parser: cipherSuites(&t.Suites),
			doc: "The suites allowed, by their IANA names. Those of TLS 1.3 are allowed all together or not at all. By default, Go's."},
		{name: "ssl.endpoint.identification.algorithm", def: "https", parser: anyCase(toggle(&t.CheckHost, "https", "", "https, or empty for no check")),
			doc: "Whether a peer's certificate must name the host that it advertises."},
	}
}

func saslKeys(s *SASL) []key {
	return []key{
		{name: "sasl.enabled.mechanisms", def: "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN", parser: someOf(&s.Mechanisms, "; Kerberos and OAuth are not supported", "SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"),
			doc: "How clients may sign in. All three check the same users."},
		{name: "connections.max.reauth.ms", def: "0", parser: duration[int64](&s.Lifetime, ms, 0),
			doc: "A connection must sign in again this often, so a changed password or a deleted user ends it by then. 0 is never."},
		{name: "sasl.server.max.receive.size", def: "8192", parser: integer(&s.MaxFrame, 512),
			doc: "The largest request before sign-in. Kafka's default is larger, for Kerberos tickets."},
		{name: "connection.failed.authentication.delay.ms", def: "100", parser: duration[int32](&s.FailureDelay, ms, 0),
			doc: "How long a refusal to sign in is held back."},
	}
}

func transportKeys(t *Transport) []key {
	return slices.Concat(tlsKeys(&t.tls), saslKeys(&t.sasl), []key{
		{name: "connection.sign.in.timeout.ms", def: "10000", parser: duration[int32](&t.SignInTimeout, ms, 1),
			doc: "Troupe's own. A client has this long for the TLS handshake, and as long again to sign in."},
		{name: "peer.tls", parser: anyCase(choice(&t.PeerMode, PeerTLSOff, PeerTLSOptional, PeerTLSRequired)),
			doc: "Troupe's own. TLS between brokers. `optional` is the step between the others for a running cluster. By default `off`, unless one of the next two keys asks for TLS."},
		{name: "security.inter.broker.protocol", parser: anyCase(choice(&t.interProtocol, "", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl")),
			doc: "Brokers reach each other on the peer port. A protocol with TLS here makes `peer.tls` default to `required`."},
		{name: "inter.broker.listener.name", parser: text(&t.interListener),
			doc: "Likewise for a listener with TLS, whose `ssl.*` settings the peer port then starts from."},
		{name: "http.tls", def: "false", parser: boolean(&t.https), doc: "Troupe's own. Whether the HTTP port speaks TLS."},
	})
}

// secret is the parser of a key whose value is shown nowhere.
func secret(field *Secret) parser {
	return parser{kmsg.ConfigTypePassword, described("any text, which is never shown"), func(value string) bool {
		*field = Secret{}
		if value != "" {
			field.text = &value
		}
		return true
	}}
}

func (f parser) sensitive() bool { return f.kind == kmsg.ConfigTypePassword }

func pemOnly() parser {
	return parser{kmsg.ConfigTypeString, described("PEM; `openssl pkcs12 -nodes` converts a Java store"), func(value string) bool { return strings.EqualFold(value, "PEM") }}
}

func tlsVersions(t *TLS) parser {
	return listOf("a list of TLSv1.2, TLSv1.3", func(items []string) bool {
		if len(items) == 0 || !within(items, "TLSv1.2", "TLSv1.3") {
			return false
		}
		t.MinVersion, t.MaxVersion = tls.VersionTLS13, tls.VersionTLS12
		if slices.Contains(items, "TLSv1.2") {
			t.MinVersion = tls.VersionTLS12
		}
		if slices.Contains(items, "TLSv1.3") {
			t.MaxVersion = tls.VersionTLS13
		}
		return true
	})
}

func cipherSuites(field *[]uint16) parser {
	return eachOf(field, "a list of suites with ECDHE, or of TLS 1.3", func(name string) (uint16, bool) {
		for _, suite := range tls.CipherSuites() {
			if suite.Name == name {
				return suite.ID, true
			}
		}
		return 0, false
	})
}
