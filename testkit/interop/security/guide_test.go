//go:build integration

package security

import (
	"context"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/discovery"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// tokenFor makes a token with the policy that docs/security.md gives under that file name.
func tokenFor(t *testing.T, consul *api.Client, file string) string {
	page, err := os.ReadFile("../../../docs/security.md")
	rig.Check(t, err)
	found := regexp.MustCompile("(?s)```hcl\n# " + regexp.QuoteMeta(file) + "\n(.*?)```").FindSubmatch(page)
	if found == nil {
		t.Fatalf("docs/security.md has no policy %s", file)
	}
	policy, _, err := consul.ACL().PolicyCreate(&api.ACLPolicy{Name: strings.TrimSuffix(file, ".hcl"), Rules: string(found[1])}, nil)
	rig.Check(t, err)
	token, _, err := consul.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	rig.Check(t, err)
	return token.SecretID
}

// The brokers have only the guide's policy in Consul, and turn peer.tls on in its two rounds.
func TestRunningClusterTurnsOnPeerTLSUnderConsulsACLs(t *testing.T) {
	t.Parallel()
	const master = "a-token-for-this-test"
	consul := rig.StartConsul(t, rig.ConsulConfig{Token: master, HCL: `
		primary_datacenter = "dc1"
		acl { enabled = true, default_policy = "deny", tokens { master = "` + master + `", agent = "` + master + `" } }`})
	manager, err := api.NewClient(&api.Config{Address: consul.Addr, Token: master})
	rig.Check(t, err)
	brokerToken, clientToken := tokenFor(t, manager, "troupe.hcl"), tokenFor(t, manager, "troupe-discovery.hcl")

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
