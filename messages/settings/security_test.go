package settings

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEachPortGetsItsOwnSecurity(t *testing.T) {
	b := Must(values(`listeners=PLAINTEXT://:1,SSL://:2,outside://:3,SASL_PLAINTEXT://:4 listener.security.protocol.map=OUTSIDE:SASL_SSL
		ssl.keystore.location=shared ssl.keystore.key.location=shared.key ssl.truststore.location=ca ssl.client.auth=required connections.max.reauth.ms=5000
		listener.name.OUTSIDE.ssl.keystore.location=public listener.name.outside.sasl.enabled.mechanisms=PLAIN listener.name.outside.ssl.enabled.protocols=TLSv1.3
		inter.broker.listener.name=OUTSIDE peer.ssl.client.auth=required http.tls=true`))
	describe := func(s Security) (text string) {
		if t := s.TLS; t != nil {
			text = fmt.Sprintf("%s+%s %s %s", t.KeystoreFile, t.KeyFile, t.ClientAuth, tls.VersionName(t.MinVersion))
		}
		if s.SASL != nil {
			text += fmt.Sprint(" ", s.SASL.Mechanisms, s.SASL.Lifetime, s.SASL.Timeout)
		}
		return text
	}
	ports := b.Transport.Listeners
	ports["peer"], ports["http"] = Security{TLS: b.Transport.PeerTLS}, Security{TLS: b.Transport.HTTPTLS}
	for port, want := range map[string]string{
		"PLAINTEXT":      "",
		"SSL":            "shared+shared.key required TLS 1.2",
		"OUTSIDE":        "public+ none TLS 1.3 [PLAIN] 5s 10s",
		"SASL_PLAINTEXT": " [SCRAM-SHA-512 SCRAM-SHA-256 PLAIN] 5s 10s",
		"peer":           "public+ required TLS 1.3",
		"http":           "shared+shared.key none TLS 1.2",
	} {
		if got := describe(ports[port]); got != want {
			t.Errorf("%s: got %q, want %q", port, got, want)
		}
	}
	if b.Transport.PeerMode != PeerTLSRequired || b.Transport.SignInTimeout != 10*time.Second {
		t.Errorf("got %+v", b.Transport)
	}
}

func TestAListenerThatAuthenticatesPutsACLsInForce(t *testing.T) {
	const ssl = "listeners=SSL://:1 ssl.keystore.location=k ssl.truststore.location=t "
	for static, want := range map[string]bool{"": false, ssl: false, ssl + "ssl.client.auth=requested": true, "listeners=:1,SASL_PLAINTEXT://:2": true} {
		if got := Must(values(static)).Access.Enforced; got != want {
			t.Errorf("%s: enforced is %v", static, got)
		}
	}
}

func TestSecurityThatCannotBeHonouredIsRefused(t *testing.T) {
	const ssl = "listeners=SSL://:1 ssl.keystore.location=k "
	for static, want := range map[string]string{
		"ssl.keystore.type=JKS":                                                    "must be PEM",
		"listener.name.plaintext.ssl.truststore.type=JKS":                          "must be PEM",
		"ssl.key.password=hunter2":                                                 "encrypted keys are not supported",
		"http.ssl.keystore.password=hunter2":                                       "Java key stores",
		"sasl.enabled.mechanisms=PLAIN,GSSAPI":                                     "Kerberos and OAuth are not supported",
		"sasl.kerberos.service.name=kafka":                                         "Kerberos, OAuth",
		"listener.name.plaintext.oauthbearer.sasl.oauthbearer.jwks.endpoint.url=x": "Kerberos, OAuth",
		"listener.name.plaintext.plain.sasl.server.callback.handler.class=x":       "no Java classes",
		"listener.name.plaintext.plain.sasl.jaas.config=hunter2":                   "",
		"listener.name.plaintext.num.partitions=2":                                 "not a setting that one port can have",
		"listener.name.outsdie.ssl.client.auth=required":                           "OUTSDIE, which is not in listeners",
		"ssl.client.aut=required":                                                  "the nearest is ssl.client.auth",
		"ssl.principal.mapping.rules=RULE:(a)/$2/":                                 "RULE:PATTERN",
		"ssl.keystore.key=-----BEGIN hunter2 -----END":                             "cut short",
		"peer.tls=required":                                                        "needs a certificate",
		"security.inter.broker.protocol=SASL_SSL":                                  "needs a certificate",
		"http.tls=true":                                    "needs a certificate",
		ssl + "ssl.client.auth=required":                   "needs ssl.truststore.location",
		ssl + "ssl.keystore.certificate.chain=hunter2":     "not both",
		ssl + "ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA": "ECDHE",
		ssl + "ssl.cipher.suites=TLS_AES_128_GCM_SHA256":   "cannot choose among",
		ssl + "ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 ssl.enabled.protocols=TLSv1.3": "no suite for the versions",
	} {
		_, warnings, err := Parse(values(static))
		wantError(t, static, err, want)
		if strings.Contains(fmt.Sprint(warnings, err), "hunter2") {
			t.Errorf("%s: a secret shows in %v, %v", static, warnings, err)
		}
	}
}

func TestSecretsAreNeverShown(t *testing.T) {
	static := values(`listeners=SSL://:1 ssl.keystore.key=hunter2 ssl.keystore.certificate.chain=hunter2 sasl.jaas.config=hunter2 bootstrap.user=admin:hunter2
		listener.name.ssl.ssl.truststore.certificates=hunter2 listener.name.ssl.ssl.client.auth=required`)
	b := Must(static)
	if own := b.Transport.Listeners["SSL"].TLS; own.Key.Reveal() != "hunter2" || own.Authorities.Reveal() != "hunter2" {
		t.Errorf("the listener has %+v", own)
	}
	shown := fmt.Sprintf("%+v %v", b, b.CheckDynamic(map[string]string{"ssl.keystore.key": "hunter2"}, nil))
	var hidden []string
	for _, e := range b.Describe() {
		for _, s := range e.ConfigSynonyms {
			if s.Value != nil {
				shown += *s.Value
			}
		}
		if e.Value != nil {
			shown += " " + e.Name + "=" + *e.Value
		} else if e.IsSensitive && !e.IsDefault {
			hidden = append(hidden, e.Name)
		}
	}
	if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "listener.name.ssl.ssl.client.auth=required") {
		t.Errorf("shown: %s", shown)
	}
	if !slices.Contains(hidden, "ssl.keystore.key") || !slices.Contains(hidden, "listener.name.ssl.ssl.truststore.certificates") {
		t.Errorf("described as set and sensitive: %q", hidden)
	}
}

func TestOverrideOf(t *testing.T) {
	for variable, want := range map[string]string{
		"LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH": "listener.name.sasl_ssl.ssl.client.auth",
		"PEER_SSL_KEYSTORE_KEY_LOCATION":         "peer.ssl.keystore.key.location",
		"HTTP_SASL_ENABLED_MECHANISMS":           "",
		"PORT":                                   "",
	} {
		if got, _ := OverrideOf(variable); got != want {
			t.Errorf("%s: got %q", variable, got)
		}
	}
}

func TestPrincipalRules(t *testing.T) {
	var rules PrincipalRules
	const text = `RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:CN=(.*?),OU=(.*?),O=Shop/$1_x@$2/L,RULE:^O=(a|b)\/c$/\$$1\/d/U, RULE:^L=.*//`
	if !principalRules(&rules).set(text) {
		t.Fatal("the rules were refused")
	}
	for subject, want := range map[string]string{
		"CN=Billing,OU=Services,O=Shop": "Billing", "CN=Audit,OU=Staff,O=Shop": "audit_x@staff", "O=b/c": "$B/D",
		"CN=Audit,OU=Staff,O=Shopping": "", "L=here": "",
	} {
		if got, ok := rules.User(subject); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, %v", subject, got, ok)
		}
	}
}

func FuzzPrincipalRules(f *testing.F) {
	f.Add(`RULE:^CN=(.*?),.*$/$1\//L,DEFAULT`, "CN=a,O=b")
	f.Add(`RULE:a)(/${x}/`, "a")
	f.Fuzz(func(t *testing.T, text, subject string) {
		var rules PrincipalRules
		if principalRules(&rules).set(text) {
			if name, ok := rules.User(subject); ok == (name == "") || len(rules) == 0 {
				t.Fatalf("%d rules give %q, %v", len(rules), name, ok)
			}
		}
	})
}
