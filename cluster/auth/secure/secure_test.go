package secure

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/messages/settings"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(log io.Writer, keysAndValues ...string) (*Identity, error) {
	static := map[string]string{"listeners": "SSL://:0"}
	for i := 0; i < len(keysAndValues); i += 2 {
		static[keysAndValues[i]] = keysAndValues[i+1]
	}
	return Load(settings.Must(static).Transport.Listeners["SSL"].TLS, slog.New(slog.NewTextHandler(log, nil)))
}

// counted counts system calls.
type counted struct {
	net.Conn
	reads, writes atomic.Int64
}

func (c *counted) Read(p []byte) (int, error)  { c.reads.Add(1); return c.Conn.Read(p) }
func (c *counted) Write(p []byte) (int, error) { c.writes.Add(1); return c.Conn.Write(p) }

// connect gives both ends, or the first error of either.
func connect(t testing.TB, pipe func() (net.Conn, net.Conn), id *Identity, config *tls.Config) (client, server *Conn, err error) {
	near, far := pipe()
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	if config.ServerName == "" {
		config.ServerName = "localhost"
	}
	client, server = Client(&counted{Conn: near}, config), Server(&counted{Conn: far}, id.Server(), nil)
	accepted := make(chan error)
	go func() { accepted <- server.Handshake() }()
	err = client.Handshake()
	return client, server, errors.Join(err, <-accepted)
}

func loopback(t testing.TB) func() (net.Conn, net.Conn) {
	return func() (net.Conn, net.Conn) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		near, err := net.Dial("tcp", listener.Addr().String())
		check(t, err)
		far, err := listener.Accept()
		check(t, errors.Join(err, listener.Close()))
		return near, far
	}
}

func plainIdentity(t testing.TB) (*Identity, *securetest.Authority) {
	ca := securetest.NewAuthority(t)
	id, err := load(io.Discard, "ssl.keystore.location", ca.Issue(t, "broker").File)
	check(t, err)
	return id, ca
}

func TestBulkDataTakesFewSystemCallsAndSurvivesTimeouts(t *testing.T) {
	id, ca := plainIdentity(t)
	// A pipe hands over all that a read has room for, as a busy socket does.
	client, server, err := connect(t, net.Pipe, id, ca.Client())
	check(t, err)
	sent, got := make([]byte, 4<<20+1), make([]byte, 4<<20+1)
	_, _ = rand.Read(sent)
	check(t, server.SetReadDeadline(time.Unix(1, 0)))
	if _, err := server.Read(got); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a late read gives %v", err)
	}
	check(t, server.SetReadDeadline(time.Time{}))
	written := make(chan error)
	go func() {
		_, err := client.Write(sent)
		written <- errors.Join(err, client.Close())
	}()
	calls := 0
	for n := 0; n < len(got); calls++ {
		more, err := server.Read(got[n:])
		n += more
		if n < len(got) {
			check(t, err)
		}
	}
	if n, err := server.Read(got); n != 0 || !errors.Is(err, io.EOF) || !bytes.Equal(got, sent) || <-written != nil {
		t.Fatalf("after the data come %d bytes and %v, or the data differ", n, err)
	}
	const records = 256
	writes, reads := client.wire.Conn.(*counted).writes.Load(), server.wire.Conn.(*counted).reads.Load()
	if writes > records/10 || reads > records/2 || calls > records/2 || server.wire.ahead != nil {
		t.Errorf("%d records took %d writes, %d reads and %d calls of Read; a buffer is held: %v", records, writes, reads, calls, server.wire.ahead != nil)
	}
}

func TestCloseEndsAWriteThatNobodyReads(t *testing.T) {
	id, ca := plainIdentity(t)
	_, server, err := connect(t, net.Pipe, id, ca.Client())
	check(t, err)
	written := make(chan error)
	go func() {
		_, err := server.Write(make([]byte, 1<<20))
		written <- err
	}()
	_ = server.Close()
	if <-written == nil {
		t.Error("the write succeeded")
	}
}

func BenchmarkBulk(b *testing.B) {
	id, ca := plainIdentity(b)
	client, server, err := connect(b, loopback(b), id, ca.Client())
	check(b, err)
	go func() {
		for chunk := make([]byte, 256<<10); ; {
			if _, err := server.Write(chunk); err != nil {
				return
			}
		}
	}()
	chunk := make([]byte, 1<<20)
	b.SetBytes(int64(len(chunk)))
	b.ReportAllocs()
	for b.Loop() {
		_, err := io.ReadFull(client, chunk)
		check(b, err)
	}
}

func TestReloadKeepsTheOldCertificateUntilTheNewIsGood(t *testing.T) {
	ca := securetest.NewAuthority(t)
	first, second := ca.Issue(t, "first"), ca.Issue(t, "second")
	expired := ca.Issue(t, "expired", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
	var log bytes.Buffer
	id, err := load(&log, "ssl.keystore.location", first.File)
	check(t, err)
	now := time.Now()
	expect := func(name, logged string) {
		t.Helper()
		log.Reset()
		id.Reload(now)
		id.Reload(now)
		client, _, err := connect(t, loopback(t), id, ca.Client())
		check(t, err)
		if got := client.ConnectionState().PeerCertificates[0].Subject.CommonName; got != name ||
			!strings.Contains(log.String(), logged) || strings.Count(log.String(), "\n") != min(len(logged), 1) {
			t.Fatalf("serving %s, want %s and %q once; the log has: %s", got, name, logged, &log)
		}
	}
	write := func(parts ...[]byte) { check(t, os.WriteFile(first.File, bytes.Join(parts, nil), 0o600)) }
	expect("first", "")
	write(second.KeyPEM, second.CertPEM, second.CertPEM[:100])
	expect("first", "no end")
	write(first.KeyPEM, second.CertPEM)
	expect("first", "does not match")
	write(expired.KeyPEM, expired.CertPEM)
	expect("first", "valid only from")
	check(t, os.Remove(first.File))
	expect("first", "level=ERROR")
	now = now.Add(remindEvery)
	expect("first", "the old certificates stay in use")
	write(second.CertPEM, second.KeyPEM)
	expect("second", "reloaded")
	now = second.TLS.Leaf.NotAfter.Add(-time.Hour)
	expect("second", "expires soon")
	now = now.Add(2 * time.Hour)
	expect("second", "has expired")
}

func TestFormsOfPEM(t *testing.T) {
	c := securetest.NewAuthority(t).Issue(t, "broker")
	oneLine := func(text []byte) string { return strings.ReplaceAll(string(text), "\n", " ") }
	key, chain := string(c.KeyPEM), string(c.CertPEM)
	for i, form := range [][3]string{
		{oneLine(c.KeyPEM), oneLine(c.CertPEM), ""},
		{"", "Bag Attributes\r\n" + strings.ReplaceAll(chain+key, "\n", "\r\n"), ""},
		{"", chain, "holds no PEM private key"},
		{strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"), chain, "openssl pkey"},
		{key[:60] + "!" + key[60:], chain, "damaged"},
		{key, "\xfe\xed\xfe\xed", "Java key store"},
	} {
		_, err := load(io.Discard, "ssl.keystore.key", form[0], "ssl.keystore.certificate.chain", form[1])
		if want := form[2]; (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key[70:90])) {
			t.Errorf("form %d: got %v, want %q", i, err, want)
		}
	}
	if _, err := load(io.Discard, "ssl.keystore.location", key); err == nil || strings.Contains(err.Error(), key[70:90]) {
		t.Errorf("a key in place of a file's name gives %v", err)
	}
}

func TestWhoIsTrusted(t *testing.T) {
	ca, other := securetest.NewAuthority(t), securetest.NewAuthority(t)
	broker := ca.Issue(t, "broker")
	identity := func(keysAndValues ...string) *Identity {
		id, err := load(io.Discard, append([]string{"ssl.keystore.location", broker.File, "ssl.truststore.location", ca.File}, keysAndValues...)...)
		check(t, err)
		return id
	}
	required := identity("ssl.client.auth", "required", "ssl.principal.mapping.rules", "RULE:CN=(b.*)/$1/U")
	requested := identity("ssl.client.auth", "requested")
	forged := ca.Client()
	forged.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &other.Issue(t, "billing").TLS, nil
	}
	unchecked := []string{"ssl.endpoint.identification.algorithm", ""}
	for name, c := range map[string]struct {
		id     *Identity
		client *tls.Config
		want   string
	}{
		"mapped":              {required, ca.Client(ca.Issue(t, "billing")), "BILLING"},
		"no rule":             {required, ca.Client(ca.Issue(t, "audit")), "refused"},
		"none, required":      {required, ca.Client(), "refused"},
		"none, requested":     {requested, ca.Client(), ""},
		"whole subject":       {requested, ca.Client(ca.Issue(t, "billing")), "CN=billing"},
		"another authority":   {requested, forged, "refused"},
		"peer":                {requested, identity().Client("127.0.0.1"), "CN=broker"},
		"misnamed peer":       {requested, identity().Client("10.0.0.1"), "refused"},
		"name unchecked":      {requested, identity(unchecked...).Client("10.0.0.1"), "CN=broker"},
		"chain still checked": {requested, identity(append(unchecked, "ssl.truststore.location", other.File)...).Client("10.0.0.1"), "refused"},
	} {
		_, server, err := connect(t, loopback(t), c.id, c.client)
		var got string
		if err == nil {
			got, err = c.id.User(server.ConnectionState())
		}
		if err != nil {
			got = "refused"
		}
		if got != c.want {
			t.Errorf("%s: got %q (%v), want %q", name, got, err, c.want)
		}
	}
}

func TestSubjectIsSpeltAsInJava(t *testing.T) {
	part := func(value string, oid ...int) pkix.AttributeTypeAndValue {
		return pkix.AttributeTypeAndValue{Type: oid, Value: value}
	}
	der, err := asn1.Marshal(pkix.RDNSequence{
		{part("com", 0, 9, 2342, 19200300, 100, 1, 25)}, {part("a", 2, 5, 4, 3), part("b", 2, 5, 4, 11)},
		{part(" x,CN=é ", 2, 5, 4, 10)}, {part("7", 2, 5, 4, 5)},
	})
	check(t, err)
	if got, err := formatSubject(der); got != `2.5.4.5=#130137,O=\ x\,CN\=é\ ,CN=a+OU=b,DC=com` {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestASubjectThatIsNotValidTextIsRefused(t *testing.T) {
	for _, c := range []struct {
		tag       int
		raw, want string // want is empty for a refusal
	}{
		{asn1.TagBMPString, "\x00a\x00\xe9", "CN=aé"},
		{asn1.TagT61String, "a\xe9", "CN=aé"},
		{asn1.TagOctetString, "a", "CN=#040161"},
		{asn1.TagUTF8String, "a\xff", ""},
		{asn1.TagIA5String, "a\xe9", ""},
		{asn1.TagBMPString, "\x00a\x00", ""},
		{asn1.TagBMPString, "\x00a\xd8\x00", ""},
		{asn1.TagBMPString, "\x00a\x00\x00", ""},
	} {
		der, err := asn1.Marshal([]attributeSET{{{asn1.ObjectIdentifier{2, 5, 4, 3}, asn1.RawValue{Tag: c.tag, Bytes: []byte(c.raw)}}}})
		check(t, err)
		if got, err := formatSubject(der); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%q with tag %d gave %q, %v", c.raw, c.tag, got, err)
		}
	}
}

func FuzzCertificateText(f *testing.F) {
	c := securetest.NewAuthority(f).Issue(f, "broker")
	f.Add(append(c.KeyPEM, c.CertPEM...))
	f.Add(c.TLS.Leaf.RawSubject)
	f.Fuzz(func(t *testing.T, text []byte) {
		if pair, err := keyPair(source{"chain", text}, source{"key", text}); err == nil && (pair.Leaf == nil || pair.PrivateKey == nil) {
			t.Fatal("half a key pair was accepted")
		}
		if subject, _ := formatSubject(text); strings.ContainsRune(subject, 0) {
			t.Fatalf("the subject %q has a zero byte", subject)
		}
	})
}
