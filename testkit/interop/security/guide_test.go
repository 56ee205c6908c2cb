//go:build integration

package security

import (
	"context"
	"log/slog"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/discovery"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The brokers have only the guide's policy in Consul, and turn peer.tls on in its two rounds.
func TestRunningClusterTurnsOnPeerTLSUnderConsulsACLs(t *testing.T) {
	t.Parallel()
	consul, manager := rig.StartConsulWithACLs(t)
	brokerToken := rig.ConsulToken(t, manager, rig.ManualsPolicy(t, "troupe.hcl")).SecretID
	clientToken := rig.ConsulToken(t, manager, rig.ManualsPolicy(t, "troupe-discovery.hcl")).SecretID

	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: consul}).Secure(t, nil, "peer.ssl.client.auth=required")
	for _, b := range c.Brokers {
		b.Command = append([]string{"env", "CONSUL_HTTP_TOKEN=" + brokerToken}, b.Command...)
	}
	c.Start().CreateTopic("t", 3, 3, "min.insync.replicas=2")

	if keys, _, _ := manager.KV().Keys("troupe/", "", &api.QueryOptions{Token: clientToken}); len(keys) > 0 {
		t.Errorf("a client's token shows %q", keys)
	}
	found, err := discovery.NewConsul(discovery.ConsulConfig{Address: consul.Addr, Token: clientToken})
	rig.Check(t, err)
	sdk, err := client.New(client.Config{Discovery: found, Logger: slog.New(slog.DiscardHandler), MaxRetryBackoff: 100 * time.Millisecond})
	rig.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	defer func() { rig.Check(t, sdk.Close(ctx)) }()
	producer, err := client.NewProducer(sdk, client.ProducerConfig[client.None, string]{})
	rig.Check(t, err)

	var written int64
	for _, mode := range []string{"optional", "required"} {
		for _, b := range c.Brokers {
			rig.Check(t, b.Stop())
			b.Command = append(b.Command, "--set", "peer.tls="+mode)
			c.Start().AwaitInSync("t")
			for partition := range int32(3) {
				result, err := producer.Send(ctx, client.Record[client.None, string]{Topic: "t", Partition: &partition, Value: strconv.Itoa(int(b.ID))})
				if err != nil || result.Offset != written {
					t.Fatalf("with broker %d at %s, write %d has the offset %d: %v", b.ID, mode, written, result.Offset, err)
				}
			}
			written++
		}
	}
	c.AwaitInSync("t")
	for _, p := range []*rig.Process{consul.Process, c.Brokers[0].Process, c.Brokers[1].Process, c.Brokers[2].Process} {
		if denial := regexp.MustCompile(`(?i).*(permission denied|denies access|blocked by ACLs).*`).FindString(p.Log()); denial != "" {
			t.Errorf("the policy is too narrow: %s", denial)
		}
	}
}
