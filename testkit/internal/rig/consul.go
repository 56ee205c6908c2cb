package rig

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hashicorp/consul/api"
)

// ConsulConfig describes one Consul server.
type ConsulConfig struct {
	// Durable gives it a data folder. Otherwise it runs in dev mode, and comes back
	// empty from a restart.
	Durable bool
	// Disk is a folder in which to make that data folder, in place of the test's own.
	Disk string
	// HCL is further configuration.
	HCL string
	// Token is for a server whose HCL switches ACLs on.
	Token string
	// Settings replace those that the rig would choose.
	Settings map[string]any
}

// Consul is a Consul agent, usually a server. It keeps its ports from one launch to the next.
type Consul struct {
	*Process
	// Addr is the HTTP API, as HOST:PORT.
	Addr string
	// Dir is the data folder, if it has one.
	Dir string

	// RPCPort is the port on which a server listens for other agents.
	RPCPort int

	token, node, gossip string
}

// StartConsul starts a server and waits until it leads.
func StartConsul(t T, config ConsulConfig) *Consul {
	t.Helper()
	c := newConsul(t, "rig", config)
	c.Start()
	return c
}

// StartConsulServers starts servers that form one quorum.
func StartConsulServers(t T, count int) (servers []*Consul) {
	t.Helper()
	var earlier []string
	for i := range count {
		c := newConsul(t, fmt.Sprint("server", i), ConsulConfig{Durable: true, Settings: map[string]any{
			"bootstrap_expect": count, "retry_join": earlier, "retry_interval": "100ms",
		}})
		c.Launch()
		servers, earlier = append(servers, c), append(earlier, c.gossip)
	}
	for _, c := range servers {
		c.awaitLeader()
	}
	return servers
}

// StartClient starts a client agent of this server.
func (c *Consul) StartClient() *Consul {
	c.t.Helper()
	client := newConsul(c.t, "client", ConsulConfig{Durable: true, Settings: map[string]any{
		"server": false, "bootstrap_expect": 0, "retry_join": []string{c.gossip}, "retry_interval": "100ms",
	}})
	client.Start()
	return client
}

// StartConsulWithACLs starts a server that denies by default, and gives a client with every right.
func StartConsulWithACLs(t T) (*Consul, *api.Client) {
	t.Helper()
	const token = "a-token-for-this-test"
	c := StartConsul(t, ConsulConfig{Token: token, HCL: `
		primary_datacenter = "dc1"
		acl { enabled = true, default_policy = "deny", tokens { master = "` + token + `", agent = "` + token + `" } }`})
	admin, err := api.NewClient(&api.Config{Address: c.Addr, Token: token})
	Check(t, err)
	return c, admin
}

// ManualsPolicy gives the rules that docs/security.md shows under a file name.
func ManualsPolicy(t T, file string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(Source(t), "docs", "security.md"))
	Check(t, err)
	found := regexp.MustCompile("(?s)```hcl\n# " + regexp.QuoteMeta(file) + "\n(.*?)```").FindSubmatch(page)
	if found == nil {
		t.Fatalf("docs/security.md has no policy %s", file)
	}
	return string(found[1])
}

// ConsulToken makes a token with a policy of its own.
func ConsulToken(t T, admin *api.Client, rules string) *api.ACLToken {
	t.Helper()
	policy, _, err := admin.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text(), Rules: rules}, nil)
	Check(t, err)
	token, _, err := admin.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	Check(t, err)
	return token
}

func newConsul(t T, node string, config ConsulConfig) *Consul {
	t.Helper()
	dir, port, gossipPort := t.TempDir(), FreePort(t), FreePort(t)
	c := &Consul{Addr: loopback(port), RPCPort: FreePort(t), token: config.Token, node: node}
	settings := map[string]any{
		"node_name":            node,
		"advertise_addr":       "127.0.0.1",
		"bind_addr":            "127.0.0.1",
		"client_addr":          "127.0.0.1",
		"log_level":            "warn",
		"disable_update_check": true,
		"connect":              map[string]any{"enabled": false},
		"performance":          map[string]any{"raft_multiplier": 1},
		"ports": map[string]int{
			"http": port, "server": c.RPCPort, "serf_lan": gossipPort, "serf_wan": -1, "dns": -1, "grpc": -1,
		},
	}
	file := filepath.Join(dir, "consul.json")
	command := []string{ConsulPath(t), "agent", "-config-file", file}
	if config.Durable {
		c.Dir = tempDirIn(t, cmp.Or(config.Disk, dir), "consul-")
		settings["server"], settings["bootstrap_expect"], settings["data_dir"] = true, 1, c.Dir
	} else {
		command = append(command, "-dev")
	}
	// Newer releases open a fixed port for gRPC over TLS, and older ones refuse its name.
	if strings.Contains(Output(t, "", command[0], "agent", "-help"), "-grpc-tls-port") {
		command = append(command, "-grpc-tls-port=-1")
	}
	if config.HCL != "" {
		command = append(command, "-hcl", config.HCL)
	}
	maps.Copy(settings, config.Settings)
	c.gossip = fmt.Sprint(settings["advertise_addr"], ":", gossipPort)
	text, err := json.Marshal(settings)
	Check(t, err)
	Check(t, os.WriteFile(file, text, 0o644))
	c.Process = NewProcess(t, "consul", command...)
	return c
}

// Start launches the server and waits until it leads and has registered its node,
// which a session needs.
func (c *Consul) Start() {
	c.t.Helper()
	c.Launch()
	c.awaitLeader()
}

func (c *Consul) awaitLeader() {
	c.t.Helper()
	c.Await("leadership", func() error {
		checks, err := httpGet(c.Addr, "/v1/health/node/"+c.node+"?consistent&token="+c.token)
		if err == nil && !strings.Contains(checks, "serfHealth") {
			err = errors.New("its node is not in the catalog")
		}
		return err
	})
}
