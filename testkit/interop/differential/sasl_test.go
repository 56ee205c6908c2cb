//go:build integration

package differential

import "github.com/twmb/franz-go/pkg/kmsg"

// needlessSignIn tries SASL on a listener without it. The package security tests the other cases.
func needlessSignIn(s *session) {
	for v := range versions(kmsg.SASLHandshake) {
		s.ask("no SASL here", &kmsg.SASLHandshakeRequest{Version: v, Mechanism: "PLAIN"})
	}
	for v := range versions(kmsg.SASLAuthenticate) {
		s.ask("no SASL here", &kmsg.SASLAuthenticateRequest{Version: v, SASLAuthBytes: []byte("\x00admin\x00secret")})
	}
}
