package rig

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/messages/rights"
)

// User and Password sign in to a listener that [Cluster.Secure] adds, by any mechanism.
const User, Password = "admin", "pass word,=ä"

// Secure gives a cluster that has not been launched a listener for each of the
// protocols SSL, SASL_PLAINTEXT and SASL_SSL that is named, at [Broker.Secured]. The
// plain one stays for the rig's own requests, so the anonymous user is a super user,
// as is User. An SSL listener asks for a certificate, and does not need one.
// settings, as KEY=VALUE, override these.
func (c *Cluster) Secure(t T, protocols []string, settings ...string) *Cluster {
	t.Helper()
	c.Authority = securetest.NewAuthority(t)
	shared := []string{
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + c.Authority.Issue(t, "broker").File,
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + c.Authority.File, "ssl.client.auth=requested",
		"sasl.enabled.mechanisms=SCRAM-SHA-512,SCRAM-SHA-256,PLAIN", "super.users=User:ANONYMOUS;User:" + User,
	}
	sasl := slices.DeleteFunc(slices.Clone(protocols), func(p string) bool { return !strings.HasPrefix(p, "SASL_") })
	for _, b := range c.Brokers {
		listeners := "PLAINTEXT://" + b.Addr
		b.Secured = make(map[string]string)
		for _, protocol := range protocols {
			b.Secured[protocol] = FreeAddr(t)
			listeners += "," + protocol + "://" + b.Secured[protocol]
		}
		flag, own := "--set", []string{"bootstrap.user=" + User + ":" + Password}
		if b.quorumAddr == "" {
			b.Command = append(b.Command, "--listen", listeners)
		} else {
			flag, own = "--override", b.kafkaSecurity(listeners, sasl)
		}
		for _, setting := range slices.Concat(shared, own, settings) {
			b.Command = append(b.Command, flag, setting)
		}
	}
	return c
}

// kafkaSecurity gives Kafka's settings, and makes the readiness check create the SCRAM user.
func (b *Broker) kafkaSecurity(listeners string, sasl []string) []string {
	settings := []string{"listeners=" + listeners + ",CONTROLLER://" + b.quorumAddr,
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"}
	for _, listener := range sasl {
		const jaas = "listener.name.%s.%s.sasl.jaas.config=org.apache.kafka.common.security.%s;"
		listener = strings.ToLower(listener)
		settings = append(settings,
			fmt.Sprintf(jaas, listener, "scram-sha-256", "scram.ScramLoginModule required"),
			fmt.Sprintf(jaas, listener, "scram-sha-512", "scram.ScramLoginModule required"),
			fmt.Sprintf(jaas, listener, "plain", fmt.Sprintf(`plain.PlainLoginModule required user_%s="%s"`, User, Password)))
	}
	if up := b.ready; len(sasl) > 0 {
		b.ready = func() error {
			if err := up(); err != nil {
				return err
			}
			return errors.Join(b.setPassword(rights.ScramSHA256), b.setPassword(rights.ScramSHA512))
		}
	}
	return settings
}

func (b *Broker) setPassword(m rights.Mechanism) error {
	salt := []byte("the rig's salt")
	salted, err := m.SaltPassword(Password, salt, rights.MinIterations)
	if err != nil {
		return err
	}
	response, err := Request(b.Addr, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: User, Mechanism: int8(m), Iterations: rights.MinIterations, Salt: salt, SaltedPassword: salted},
	}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.AlterUserSCRAMCredentialsResponse).Results[0].ErrorCode)
}
