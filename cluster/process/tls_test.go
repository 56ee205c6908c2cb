package process

import (
	"bytes"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/messages/settings"
)

func TestCertificateIsReplacedWhileServing(t *testing.T) {
	t.Parallel()
	ca := securetest.NewAuthority(t)
	file := ca.Issue(t, "first").File
	s := startMember(t, Config{HTTP: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), Settings: map[string]string{
		"log.dirs": t.TempDir(), "listeners": "SSL://127.0.0.1:0", "ssl.keystore.location": file, "http.tls": "true",
	}})
	names := func() string {
		conn, err := tls.Dial("tcp", s.Info().Listeners[0].Addr, ca.Client())
		if err != nil {
			t.Fatal(err)
		}
		defer closeSocket(conn)
		web := http.Client{Transport: &http.Transport{TLSClientConfig: ca.Client(), DisableKeepAlives: true}}
		response, err := web.Get("https://" + s.Info().HTTP + "/healthz")
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			t.Fatal(response, err)
		}
		return conn.ConnectionState().PeerCertificates[0].Subject.CommonName + " " + response.TLS.PeerCertificates[0].Subject.CommonName
	}
	if got := names(); got != "first first" {
		t.Fatalf("serving %s", got)
	}
	if err := os.Rename(ca.Issue(t, "second").File, file); err != nil {
		t.Fatal(err)
	}
	for ticks, deadline := time.Tick(100*time.Millisecond), time.Now().Add(time.Minute); names() != "second second"; {
		if (<-ticks).After(deadline) {
			t.Fatal("the old certificate is still served")
		}
	}
}

func TestClientWithoutTLSIsTurnedAway(t *testing.T) {
	t.Parallel()
	for timeout, c := range map[string]struct{ sent, want []byte }{
		"60000": {[]byte("\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x01\xff\xff"), unexpectedMessage},
		"1":     {}, // silence
	} {
		s := startMember(t, Config{Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), Settings: map[string]string{
			"log.dirs": t.TempDir(), "listeners": "SSL://127.0.0.1:0", "connection.sign.in.timeout.ms": timeout,
			"ssl.keystore.location": securetest.NewAuthority(t).Issue(t, "broker").File,
		}})
		conn, err := net.Dial("tcp", s.Info().Listeners[0].Addr)
		if err != nil {
			t.Fatal(err)
		}
		if len(c.sent) > 0 {
			_, _ = conn.Write(c.sent)
		}
		if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, c.want) {
			t.Errorf("%q gets %q, %v", c.sent, got, err)
		}
		closeSocket(conn)
	}
}

func TestExposure(t *testing.T) {
	encrypted, sasl := &settings.TLS{ClientAuth: settings.ClientAuthRequested}, new(settings.SASL)
	for _, c := range []struct {
		security settings.Security
		enforced bool
		want     string
	}{
		{settings.Security{}, false, "no sign-in and no encryption: whoever can reach it can read, write and delete every topic"},
		{settings.Security{TLS: encrypted}, true, "no sign-in: whoever can reach it can do all that User:ANONYMOUS may"},
		{settings.Security{SASL: sasl}, true, "has no encryption"},
		{settings.Security{TLS: encrypted, SASL: sasl}, true, ""},
		{settings.Security{TLS: &settings.TLS{ClientAuth: settings.ClientAuthRequired}}, true, ""},
	} {
		if got := exposure(c.security, c.enforced); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
