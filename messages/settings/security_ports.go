package settings

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A port's own value of a key is the key behind the port's prefix.
const (
	listenerPrefix = "listener.name."
	peerPrefix     = "peer."
	httpPrefix     = "http."
)

func prefixOf(listener string) string { return listenerPrefix + strings.ToLower(listener) + "." }

// splitOverride takes a port's prefix off a name. prefix is empty if there is none.
func splitOverride(name string) (prefix, rest string) {
	for _, prefix := range []string{peerPrefix, httpPrefix} {
		if rest, found := strings.CutPrefix(name, prefix); found && strings.HasPrefix(rest, "ssl.") {
			return prefix, rest
		}
	}
	if after, found := strings.CutPrefix(name, listenerPrefix); found {
		if listener, rest, found := strings.Cut(after, "."); found {
			return prefixOf(listener), rest
		}
	}
	return "", name
}

func portKeys(t *TLS, s *SASL) []key { return append(tlsKeys(t), saslKeys(s)...) }

// overrideKey gives the row that a name overrides, bound to nothing, or nil.
func overrideKey(name string) *key {
	if prefix, rest := splitOverride(name); prefix != "" {
		k, _ := findBrokerKey(portKeys(new(TLS), new(SASL)), rest)
		return k
	}
	return nil
}

// OverrideOf gives the port's own setting that a variable stands for, if any. The
// variable comes without its prefix, as LISTENER_NAME_OUTSIDE_SSL_CLIENT_AUTH.
func OverrideOf(variable string) (name string, ok bool) {
	variable = strings.ToLower(variable)
	for _, k := range portKeys(new(TLS), new(SASL)) {
		if port, found := strings.CutSuffix(variable, "_"+strings.ReplaceAll(k.name, ".", "_")); found {
			name = strings.Replace(port, "listener_name_", listenerPrefix, 1) + "." + k.name
			if overrideKey(name) != nil {
				return name, true
			}
		}
	}
	return "", false
}

// checkOverride checks a name that has a port's prefix.
func checkOverride(name, value string) (warning string, err error) {
	if k := overrideKey(name); k != nil {
		return "", k.setAs(alias{name: name}, value)
	}
	_, rest := splitOverride(name)
	_, afterMechanism, _ := strings.Cut(rest, ".") // as in plain.sasl.jaas.config
	if f := cmp.Or(findUnsupported(unsupportedBrokerKeys, rest), findUnsupported(unsupportedBrokerKeys, afterMechanism)); f != nil {
		return f.check(name, value)
	}
	return "", fmt.Errorf("%q is not a setting that one port can have: those are the ssl.* keys, and for a listener %s",
		truncate(name), strings.Join(brokerNames(saslKeys(new(SASL))), ", "))
}

// checkBrokenPEM must run before any check whose error quotes a name. If a PEM value lacks
// its backslashes, its lines are read as names, and they may be those of a private key.
func checkBrokenPEM(static map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(static)) {
		if value := static[name]; strings.HasPrefix(name, "-----") || strings.Count(value, "-----BEGIN") > strings.Count(value, "-----END") {
			return errors.New("a PEM value is cut short: in a settings file, each of its lines but the last ends with a backslash")
		}
	}
	return nil
}

// port gives a port's settings: the shared ones, overridden by those with each prefix in turn.
func (b *Broker) port(prefixes ...string) (*TLS, *SASL) {
	t, s := b.Transport.tls, b.Transport.sasl
	s.Timeout = b.Transport.SignInTimeout
	for _, prefix := range prefixes {
		own := make(map[string]string)
		for _, name := range slices.Sorted(maps.Keys(b.static)) {
			if p, rest := splitOverride(name); p == prefix {
				own[rest] = b.static[name]
			}
		}
		// A port with a store of its own takes no part of the shared one.
		if own["ssl.keystore.location"] != "" || own["ssl.keystore.certificate.chain"] != "" {
			t.KeystoreFile, t.KeyFile, t.Chain, t.Key = "", "", Secret{}, Secret{}
		}
		if own["ssl.truststore.location"] != "" || own["ssl.truststore.certificates"] != "" {
			t.TruststoreFile, t.Authorities = "", Secret{}
		}
		for _, k := range portKeys(&t, &s) {
			if value, set := own[k.name]; set {
				k.set(strings.TrimSpace(value))
			}
		}
	}
	return &t, &s
}

// resolveTransport works out each port's security. The listeners must have been resolved.
func (b *Broker) resolveTransport() error {
	transport := &b.Transport
	transport.Listeners = make(map[string]Security)
	for _, l := range b.Listeners {
		security, err := b.listenerSecurity(l.Name)
		if err != nil {
			return fmt.Errorf("listener %s: %w", l.Name, err)
		}
		transport.Listeners[l.Name] = security
		b.Access.Enforced = b.Access.Enforced || security.Authenticates()
	}
	if err := b.checkOverriddenListeners(); err != nil {
		return err
	}

	inter := strings.ToUpper(cmp.Or(transport.interListener, transport.interProtocol))
	if transport.PeerMode == "" {
		transport.PeerMode = PeerTLSOff
		if strings.HasSuffix(b.protocolOf(inter), "SSL") {
			transport.PeerMode = PeerTLSRequired
		}
	}
	if transport.PeerMode != PeerTLSOff {
		transport.PeerTLS, _ = b.port(prefixOf(inter), peerPrefix)
		if err := b.resolveTLSWithOwnAuth(transport.PeerTLS, peerPrefix); err != nil {
			return fmt.Errorf("peer.tls is %s: %w", transport.PeerMode, err)
		}
	}
	if transport.https {
		transport.HTTPTLS, _ = b.port(httpPrefix)
		if err := b.resolveTLSWithOwnAuth(transport.HTTPTLS, httpPrefix); err != nil {
			return fmt.Errorf("http.tls is true: %w", err)
		}
	}
	b.forgetSecrets()
	return nil
}

// forgetSecrets blanks the secrets in b.static, so that each is left only in its [Secret].
func (b *Broker) forgetSecrets() {
	keys := brokerKeys(new(Broker))
	for name := range b.static {
		_, rest := splitOverride(name)
		if k, _ := findBrokerKey(keys, rest); k != nil && k.sensitive() || strings.HasSuffix(name, "sasl.jaas.config") {
			b.static[name] = ""
		}
	}
}

func (b *Broker) listenerSecurity(name string) (security Security, err error) {
	t, s := b.port(prefixOf(name))
	switch b.protocolOf(name) {
	case plaintext:
	case "SASL_PLAINTEXT":
		security.SASL = s
	case "SSL":
		security.TLS, err = t, t.resolve()
	case "SASL_SSL":
		security.TLS, security.SASL, err = t, s, b.resolveTLSWithOwnAuth(t, prefixOf(name))
	default:
		err = fmt.Errorf("it has no known protocol: add %s:PROTOCOL to listener.security.protocol.map, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", name)
	}
	return security, err
}

// resolveTLSWithOwnAuth is for a port that has another way to authenticate its callers. It
// asks for client certificates only if ssl.client.auth is set under its own prefix.
func (b *Broker) resolveTLSWithOwnAuth(t *TLS, prefix string) error {
	asked := false
	for name := range b.static {
		p, rest := splitOverride(name)
		asked = asked || p == prefix && rest == "ssl.client.auth"
	}
	if !asked {
		t.ClientAuth = ClientAuthNone
	}
	return t.resolve()
}

// checkOverriddenListeners catches a misspelt name, which would leave a listener
// without the protection that was meant for it.
func (b *Broker) checkOverriddenListeners() error {
	for _, name := range slices.Sorted(maps.Keys(b.static)) {
		prefix, _ := splitOverride(name)
		listener, found := strings.CutPrefix(strings.TrimSuffix(prefix, "."), listenerPrefix)
		listener = strings.ToUpper(listener)
		if found && !hasListener(b.Listeners, listener) && !b.isControllerListener(listener) {
			return fmt.Errorf("%s is for the listener %s, which is not in listeners", truncate(name), truncate(listener))
		}
	}
	return nil
}

// resolve checks that the settings are complete, and drops the versions that have no cipher suite.
func (t *TLS) resolve() error {
	chain, key, authorities := t.Chain.text != nil, t.Key.text != nil, t.Authorities.text != nil
	switch {
	case t.KeystoreFile == "" && !chain:
		return errors.New("TLS needs a certificate: set ssl.keystore.location to a PEM file")
	case t.KeystoreFile != "" && chain:
		return errors.New("set ssl.keystore.location or ssl.keystore.certificate.chain, not both")
	case t.KeyFile != "" && key:
		return errors.New("set ssl.keystore.key.location or ssl.keystore.key, not both")
	case t.TruststoreFile != "" && authorities:
		return errors.New("set ssl.truststore.location or ssl.truststore.certificates, not both")
	case t.ClientAuth != ClientAuthNone && t.TruststoreFile == "" && !authorities:
		return errors.New("ssl.client.auth needs ssl.truststore.location: the system's authorities would vouch for any stranger")
	case len(t.Suites) == 0:
		return nil
	}
	modern := []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256}
	older := slices.DeleteFunc(slices.Clone(t.Suites), func(id uint16) bool { return slices.Contains(modern, id) })
	missing := slices.DeleteFunc(slices.Clone(modern), func(id uint16) bool { return slices.Contains(t.Suites, id) })
	if len(missing) == len(modern) {
		t.MaxVersion = tls.VersionTLS12
	} else if len(missing) > 0 && t.MaxVersion == tls.VersionTLS13 {
		return fmt.Errorf("ssl.cipher.suites cannot choose among the suites of TLS 1.3: add %s, or leave them all out", tls.CipherSuiteName(missing[0]))
	}
	if len(older) == 0 {
		t.MinVersion = tls.VersionTLS13
	}
	if t.MinVersion > t.MaxVersion {
		return errors.New("ssl.cipher.suites has no suite for the versions in ssl.enabled.protocols")
	}
	return nil
}
