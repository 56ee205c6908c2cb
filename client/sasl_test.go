package client_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/testkit"
)

var admin = client.SASL{User: "admin", Password: "secret"}

func as(brokers *testkit.Cluster, sasl client.SASL) func(*client.Config) {
	return func(config *client.Config) { config.TLS, config.SASL = brokers.TLSConfig(), sasl }
}

func TestSecuredClusterReplicatesAndFailsOver(t *testing.T) {
	t.Parallel()
	brokers := testkit.NewCluster(t, testkit.Brokers(3), testkit.TLS(), testkit.SASL(admin.User, admin.Password))
	brokers.CreateTopic("t", 1, "min.insync.replicas=2")
	ctx, c := testContext(t), connect(t, brokers, as(brokers, admin))
	p := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{}))
	values := []string{"small", strings.Repeat("large", 150_000), "last"}
	for _, value := range values {
		must(p.Send(ctx, client.Record[client.None, string]{Topic: "t", Value: value}))
	}
	brokers.Leader("t", 0).Kill()
	consumer := must(client.NewConsumer(c, client.ConsumerConfig[client.None, string]{Group: "g", Topics: []string{"t"}}))
	var got []string
	for len(got) < len(values) {
		for _, m := range must(consumer.Poll(ctx)) {
			got = append(got, m.Value)
		}
	}
	expect(t, "the values are the same", strings.Join(got, ",") == strings.Join(values, ","), true)
}

func TestRefusalReachesEveryCallerAtOnce(t *testing.T) {
	t.Parallel()
	ca := securetest.NewAuthority(t)
	brokers := testkit.NewCluster(t, testkit.TLS(), testkit.SASL(admin.User, admin.Password),
		testkit.Setting("connection.failed.authentication.delay.ms", "0"), testkit.Setting("sasl.enabled.mechanisms", "SCRAM-SHA-512,PLAIN"))
	mutual := testkit.NewCluster(t, testkit.TLS(), testkit.Setting("ssl.client.auth", "required"), testkit.Setting("ssl.truststore.location", ca.File))
	open := testkit.NewCluster(t)
	for name, c := range map[string]struct {
		brokers *testkit.Cluster
		adjust  func(*client.Config)
		wants   []error
	}{
		"wrong password":  {brokers, as(brokers, client.SASL{User: "admin", Password: "hunter2"}), []error{client.ErrSignIn, kerr.SaslAuthenticationFailed}},
		"wrong and plain": {brokers, as(brokers, client.SASL{User: "admin", Password: "hunter2", Mechanism: client.Plain}), []error{client.ErrSignIn}},
		"other mechanism": {brokers, as(brokers, client.SASL{User: "admin", Password: "hunter2", Mechanism: client.ScramSHA256}), []error{client.ErrSignIn, kerr.UnsupportedSaslMechanism}},
		"no user":         {brokers, as(brokers, client.SASL{}), []error{client.ErrSignIn}},
		"needless user":   {open, as(open, admin), []error{client.ErrSignIn, kerr.IllegalSaslState}},
		"no TLS":          {brokers, func(*client.Config) {}, []error{client.ErrTLS}},
		"untrusted":       {brokers, func(config *client.Config) { config.TLS = ca.Client() }, []error{client.ErrTLS}},
		"no certificate":  {mutual, as(mutual, client.SASL{}), []error{client.ErrTLS}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			own := connect(t, c.brokers, c.adjust)
			reader := must(client.NewReader(own, client.ReaderConfig[client.None, string]{}))
			check(reader.Assign(client.AtStart(), client.TopicPartition{Topic: "t"}))
			for _, err := range []error{
				errorOf(own.Admin().Topics(ctx)),
				errorOf(must(client.NewProducer(own, client.ProducerConfig[client.None, string]{})).Send(ctx, client.Record[client.None, string]{Topic: "t"})),
				errorOf(must(client.NewConsumer(own, client.ConsumerConfig[client.None, string]{Group: "g", Topics: []string{"t"}})).Poll(ctx)),
				errorOf(reader.Poll(ctx)),
			} {
				expectError(t, err, c.wants...)
				expect(t, "waited, or shows the password", ctx.Err() != nil || strings.Contains(err.Error(), "hunter2"), false)
			}
		})
	}
}

func TestCertificateGivesThePrincipal(t *testing.T) {
	t.Parallel()
	ca := securetest.NewAuthority(t)
	brokers := testkit.NewCluster(t, testkit.TLS(), testkit.Setting("ssl.client.auth", "requested"), testkit.Setting("ssl.truststore.location", ca.File),
		testkit.Setting("ssl.principal.mapping.rules", "RULE:CN=(.*)/$1/L"), testkit.Setting("super.users", "User:ops"))
	brokers.CreateTopic("t", 1)
	for name, sees := range map[string]int{"OPS": 1, "billing": 0, "": 0} {
		config := brokers.TLSConfig()
		if name != "" {
			config.Certificates = append(config.Certificates, ca.Issue(t, name).TLS)
		}
		c := connect(t, brokers, func(own *client.Config) { own.TLS = config })
		expect(t, "the topics that CN="+name+" sees", len(must(c.Admin().Topics(testContext(t)))), sees)
	}
}

func TestSessionIsRenewedOnTheSameConnection(t *testing.T) {
	t.Parallel()
	brokers := testkit.NewCluster(t, testkit.SASL(admin.User, admin.Password))
	var renewals atomic.Int32
	// The broker is made to promise a millisecond, and holds the client to nothing.
	shorten := tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
		if key == kmsg.SASLAuthenticate {
			renewals.Add(1)
			binary.BigEndian.PutUint64(frame[len(frame)-9:], 1)
		}
		return frame
	})
	var dials atomic.Int32
	c := connect(t, brokers, as(brokers, admin), shorten, func(config *client.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return dial(ctx, network, address)
		}
	})
	for ctx := testContext(t); renewals.Load() < 20; {
		must(c.Admin().Topics(ctx))
	}
	expect(t, "at most a connection for each of two pools", dials.Load() <= 2, true)
}

func TestThrottleTimeKeepsTheConnectionQuiet(t *testing.T) {
	t.Parallel()
	brokers := testkit.NewCluster(t)
	brokers.CreateTopic("t", 1)
	c := connect(t, brokers, tampering(func(key kmsg.Key, _ int16, frame []byte) []byte {
		if key == kmsg.Produce {
			binary.BigEndian.PutUint32(frame[len(frame)-5:], uint32(time.Hour.Milliseconds()))
		}
		return frame
	}))
	p, record := must(client.NewProducer(c, client.ProducerConfig[client.None, string]{})), client.Record[client.None, string]{Topic: "t", Value: "v"}
	must(p.Send(testContext(t), record))
	expectError(t, errorOf(p.Send(briefly(t), record)), context.DeadlineExceeded)
	expect(t, "the log", loggedValues(t, brokers, "t"), []string{"v"})
}

func TestSASLSettings(t *testing.T) {
	for _, sasl := range []client.SASL{{User: "admin"}, {Password: "hunter2"}, {User: "admin", Password: "hunter2", Mechanism: "GSSAPI"}, {User: "a\x00b", Password: "hunter2"}} {
		config := client.Config{SASL: sasl}
		_, err := client.New(config)
		expect(t, "accepted", err == nil, false)
		expect(t, "shows the password", strings.Contains(fmt.Sprintf("%v %+v %#v", err, config, config), "hunter2"), false)
	}
}
