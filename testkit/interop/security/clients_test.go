//go:build integration

package security

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var againstKafka = flag.Bool("kafka", false, "test Apache Kafka instead of Troupe")

// way is one way to connect.
type way struct {
	protocol, mechanism, password string
	addr                          string
	authority                     *securetest.Authority
	own                           *securetest.Certificate
}

func (w way) refused() bool { return w.mechanism != "" && w.password != rig.Password }

func (w way) String() string {
	name := strings.TrimSuffix(w.protocol+"+"+w.mechanism, "+")
	if w.own != nil {
		name += "+certificate"
	}
	if w.refused() {
		name += "+wrong"
	}
	return name
}

// value takes many TLS records.
func (w way) value() string { return strings.Repeat(w.String(), 300_000/len(w.String())) }

func (w way) tls() *tls.Config {
	switch {
	case !strings.HasSuffix(w.protocol, "SSL"):
		return nil
	case w.own != nil:
		return w.authority.Client(w.own)
	}
	return w.authority.Client()
}

// The listener with SSL lets a client in without a certificate too, but only the
// right spelling of the certificate's subject is a super user.
const subject = `CN=billing,OU=Sales\, North+OU=Sales\, North-East,O=Shöp`

func TestEveryClientConnectsInEveryWay(t *testing.T) {
	t.Parallel()
	var c *rig.Cluster
	if *againstKafka {
		c = rig.NewKafka(t, rig.KafkaConfig{})
	} else {
		c = rig.NewTroupe(t, rig.TroupeConfig{})
	}
	c.Secure(t, []string{"SSL", "SASL_PLAINTEXT", "SASL_SSL"},
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:ANONYMOUS;User:admin;User:"+subject,
		"listener.name.sasl_ssl.connections.max.reauth.ms=1500", "connection.failed.authentication.delay.ms=1",
	).Start()
	b := c.Brokers[0]
	own := c.Authority.Issue(t, "billing", func(c *x509.Certificate) {
		c.Subject.Organization, c.Subject.OrganizationalUnit = []string{"Shöp"}, []string{"Sales, North", "Sales, North-East"}
	})
	ways := []way{{protocol: "PLAINTEXT", addr: b.Addr}, {protocol: "SSL"}, {protocol: "SSL", own: own}}
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"} {
		ways = append(ways, way{protocol: "SASL_PLAINTEXT", mechanism: mechanism, password: rig.Password},
			way{protocol: "SASL_SSL", mechanism: mechanism, password: rig.Password}, way{protocol: "SASL_SSL", mechanism: mechanism, password: "wrong"})
	}
	for i := range ways[1:] {
		w := &ways[i+1]
		w.addr, w.authority = b.Secured[w.protocol], c.Authority
	}
	for _, topic := range []string{"java", "kcat", "franz-go", "sdk"} {
		c.CreateTopic(topic, 1, 1)
	}

	t.Run("java", func(t *testing.T) { t.Parallel(); java(t, ways) })
	for name, roundTrip := range map[string]func(*testing.T, way) (got string, refused bool, err error){"kcat": kcat, "franz-go": franz, "sdk": sdk} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, w := range ways {
				switch got, refused, err := roundTrip(t, w); {
				case refused && *againstKafka && name == "kcat" && strings.HasPrefix(w.mechanism, "SCRAM"):
					t.Logf("%s: Kafka refuses the SCRAM of an older librdkafka", w)
				case refused != w.refused(), !refused && (err != nil || got != w.value()):
					t.Errorf("%s: %d bytes came back, and the error is %v", w, len(got), err)
				default:
					t.Logf("%s: refused is %v", w, refused)
				}
			}
		})
	}
}

func java(t *testing.T, ways []way) {
	var files []string
	var want string
	for i, w := range ways {
		lines := []string{"way=" + w.String(), "bootstrap.servers=" + w.addr, "security.protocol=" + w.protocol}
		if w.tls() != nil {
			lines = append(lines, "ssl.truststore.type=PEM", "ssl.truststore.location="+w.authority.File)
		}
		if w.own != nil {
			lines = append(lines, "ssl.keystore.type=PEM", "ssl.keystore.location="+w.own.File)
		}
		if module := "scram.Scram"; w.mechanism != "" {
			if w.mechanism == "PLAIN" {
				module = "plain.Plain"
			}
			lines = append(lines, "sasl.mechanism="+w.mechanism,
				fmt.Sprintf(`sasl.jaas.config=org.apache.kafka.common.security.%sLoginModule required username="%s" password="%s";`, module, rig.User, w.password))
		}
		if w.String() == "SASL_SSL+SCRAM-SHA-512" {
			lines = append(lines, "renewals=1")
		}
		files = append(files, filepath.Join(t.TempDir(), strconv.Itoa(i)))
		rig.Check(t, os.WriteFile(files[i], []byte(strings.Join(lines, "\n")), 0o600))
		want += w.String() + map[bool]string{false: " ok\n", true: " refused\n"}[w.refused()]
	}
	got := rig.Output(t, "", rig.Java(rig.CompileJava(t, "testdata/Ways.java"), "Ways", files...)...)
	t.Log(got)
	if got != want {
		t.Errorf("want:\n%s", want)
	}
}

func kcat(t *testing.T, w way) (got string, refused bool, err error) {
	command := []string{rig.KcatPath(t), "-b", w.addr, "-t", "kcat", "-X", "security.protocol=" + w.protocol}
	if w.tls() != nil {
		command = append(command, "-X", "ssl.ca.location="+w.authority.File)
	}
	if w.own != nil {
		command = append(command, "-X", "ssl.certificate.location="+w.own.File, "-X", "ssl.key.location="+w.own.File)
	}
	if w.mechanism != "" {
		command = append(command, "-X", "sasl.mechanism="+w.mechanism, "-X", "sasl.username="+rig.User, "-X", "sasl.password="+w.password)
	}
	if _, complaint, err := rig.Exec(w.value(), append(command, "-P")...); err != nil {
		return "", strings.Contains(complaint, "Authentication failed"), fmt.Errorf("%w: %s", err, complaint)
	}
	got, _, err = rig.Exec("", append(command, "-C", "-o", "-1", "-c", "1", "-f", "%s", "-X", "fetch.wait.max.ms=10")...)
	return got, false, err
}

func franz(t *testing.T, w way) (got string, refused bool, err error) {
	options := []kgo.Opt{kgo.SeedBrokers(w.addr), kgo.DialTLSConfig(w.tls()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RequestRetries(0)}
	switch account := (scram.Auth{User: rig.User, Pass: w.password}); w.mechanism {
	case "SCRAM-SHA-256":
		options = append(options, kgo.SASL(account.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		options = append(options, kgo.SASL(account.AsSha512Mechanism()))
	case "PLAIN":
		options = append(options, kgo.SASL(plain.Auth{User: rig.User, Pass: w.password}.AsMechanism()))
	}
	c, err := kgo.NewClient(options...)
	rig.Check(t, err)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := c.Ping(ctx); err != nil {
		return "", errors.Is(err, kerr.SaslAuthenticationFailed), err
	}
	record, err := c.ProduceSync(ctx, &kgo.Record{Topic: "franz-go", Value: []byte(w.value())}).First()
	if err != nil {
		return "", false, err
	}
	c.AddConsumePartitions(map[string]map[int32]kgo.Offset{"franz-go": {0: kgo.NewOffset().At(record.Offset)}})
	fetches := c.PollRecords(ctx, 1)
	fetches.EachRecord(func(r *kgo.Record) { got = string(r.Value) })
	return got, false, fetches.Err()
}

func sdk(t *testing.T, w way) (got string, refused bool, err error) {
	config := client.Config{Brokers: []string{w.addr}, TLS: w.tls(), Logger: slog.New(slog.DiscardHandler)}
	if w.mechanism != "" {
		config.SASL = client.SASL{User: rig.User, Password: w.password, Mechanism: client.Mechanism(w.mechanism)}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c, err := client.New(config)
	rig.Check(t, err)
	defer func() { rig.Check(t, c.Close(ctx)) }()
	p, err := client.NewProducer(c, client.ProducerConfig[client.None, string]{})
	rig.Check(t, err)
	result, err := p.Send(ctx, client.Record[client.None, string]{Topic: "sdk", Value: w.value()})
	if err != nil {
		return "", errors.Is(err, client.ErrSignIn), err
	}
	r, err := client.NewReader(c, client.ReaderConfig[client.None, string]{})
	rig.Check(t, err)
	rig.Check(t, r.Assign(client.AtOffset(result.Offset), client.TopicPartition{Topic: "sdk"}))
	messages, err := r.Poll(ctx)
	for _, m := range messages {
		got += m.Value
	}
	return got, false, err
}
