//go:build integration

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// checkHealth runs "cluster status --check" on one broker. It gives all that was
// printed, with single spaces, and whether the check passed.
func checkHealth(t *testing.T, b *rig.Broker) (printed string, passed bool) {
	t.Helper()
	stdout, stderr, err := rig.Exec("", rig.TroupePath(t), "cluster", "status", "--check", "-b", b.Addr)
	return strings.Join(strings.Fields(stdout+stderr), " "), err == nil
}

func lacking(text string, wanted ...string) error {
	if i := slices.IndexFunc(wanted, func(want string) bool { return !strings.Contains(text, want) }); i >= 0 {
		return fmt.Errorf("%q is not in: %s", wanted[i], text)
	}
	return nil
}

// awaitHealthy waits until the check passes, and prints those words.
func (s *fixture) awaitHealthy(words ...string) {
	s.t.Helper()
	rig.Eventually(s.t, "the check to pass", func() error {
		printed, passed := checkHealth(s.t, s.other())
		if !passed {
			return errors.New(printed)
		}
		return lacking(printed, words...)
	})
}

// neverPasses ends the test if the check passes even once before it prints those words.
func (s *fixture) neverPasses(words ...string) {
	s.t.Helper()
	rig.Eventually(s.t, "the check to name the cause", func() error {
		printed, passed := checkHealth(s.t, s.other())
		if passed {
			s.t.Fatalf("the check passed: %s", printed)
		}
		return lacking(printed, words...)
	})
}

func (s *fixture) page(b *rig.Broker, path string) string {
	s.t.Helper()
	request, err := http.NewRequestWithContext(rig.Context(s.t), http.MethodGet, "http://"+b.HTTP+path, nil)
	rig.Check(s.t, err)
	response, err := http.DefaultClient.Do(request)
	rig.Check(s.t, err)
	body, err := io.ReadAll(response.Body)
	rig.Check(s.t, errors.Join(err, response.Body.Close()))
	return string(body)
}

// awaitShown waits until a broker's metrics and console show a problem, and that state of failover.
func (s *fixture) awaitShown(b *rig.Broker, kind health.Kind, failover health.Failover) {
	s.t.Helper()
	possible := map[health.Failover]string{health.Impossible: "0", health.Possible: "1"}[failover]
	rig.Eventually(s.t, "the metrics", func() error {
		lines := slices.DeleteFunc(strings.Split(s.page(b, "/metrics"), "\n"), func(line string) bool {
			return !strings.HasPrefix(line, "troupe_health") && !strings.HasPrefix(line, "troupe_failover")
		})
		return lacking(strings.Join(lines, "\n"), "troupe_healthy 0", "troupe_failover_possible "+possible, fmt.Sprintf("troupe_health_problem{kind=%q} 1", kind))
	})
	rig.Eventually(s.t, "the console", func() error {
		var answer struct{ Check json.RawMessage }
		rig.Check(s.t, json.Unmarshal([]byte(s.page(b, "/api/v1/cluster")), &answer))
		return lacking(string(answer.Check), `"healthy":false`, fmt.Sprintf(`"failover":%q`, failover), fmt.Sprintf(`"kind":%q`, kind))
	})
}

// startHealthy starts a cluster with a replicated topic, and waits until it passes the check.
func startHealthy(t *testing.T, c *rig.Cluster) *fixture {
	t.Helper()
	s := &fixture{t, c.Start()}
	s.CreateTopic(topic, 3, int16(len(s.Brokers)))
	s.awaitHealthy()
	return s
}

func consulClient(t *testing.T, consul *rig.Consul, token string) *api.Client {
	t.Helper()
	client, err := api.NewClient(&api.Config{Address: consul.Addr, Scheme: "http", Token: token})
	rig.Check(t, err)
	return client
}

const noFailover = "Failover NOT POSSIBLE"

func TestHealthAfterConsulLostData(t *testing.T) {
	t.Parallel()
	deleteKeys := func(prefix string) func(*fixture, *api.Client) {
		return func(s *fixture, consul *api.Client) {
			_, err := consul.KV().DeleteTree(prefix, nil)
			rig.Check(s.t, err)
		}
	}
	for want, lose := range map[string]func(*fixture, *api.Client){
		"the registry was wiped": deleteKeys("troupe/"),
		// The controller goes on, since it has loaded the log already. Its successor would halt.
		"the registry's metadata is damaged": deleteKeys("troupe/troupe/log/"),
		"the registry was rolled back": func(s *fixture, consul *api.Client) {
			reader, _, err := consul.Snapshot().Save(nil)
			rig.Check(s.t, err)
			backup, err := io.ReadAll(reader)
			rig.Check(s.t, errors.Join(err, reader.Close()))
			s.CreateTopic("newer", 1, 3)
			rig.Check(s.t, consul.Snapshot().Restore(nil, strings.NewReader(string(backup))))
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			consul := rig.StartConsul(t, rig.ConsulConfig{Durable: true})
			s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: consul}))
			lose(s, consulClient(t, consul, ""))
			s.neverPasses(want, noFailover, "troupe cluster restore")
			s.awaitShown(s.other(), health.RegistryLost, health.Impossible)
			s.restore()
			s.awaitHealthy("Failover possible")
		})
	}
}

func TestHealthWhileConsulHasNoQuorum(t *testing.T) {
	t.Parallel()
	first := rig.StartConsul(t, rig.ConsulConfig{Durable: true, HCL: `autopilot { server_stabilization_time = "1ms", cleanup_dead_servers = false }`})
	consul := consulClient(t, first, "")
	members, err := consul.Agent().Members(false)
	rig.Check(t, err)
	second := rig.NewProcess(t, "second consul", rig.ConsulPath(t), "agent", "-server", "-data-dir", t.TempDir(), "-hcl", fmt.Sprintf(`
		node_name = "second", bind_addr = "127.0.0.1", retry_join = ["127.0.0.1:%d"], disable_update_check = true, performance { raft_multiplier = 1 }
		ports { server = %d, serf_lan = %d, serf_wan = -1, http = -1, dns = -1, grpc = -1 }`, members[0].Port, rig.FreePort(t), rig.FreePort(t)))
	second.Launch()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: first}))
	second.Await("a vote", func() error {
		raft, err := consul.Operator().RaftGetConfiguration(nil)
		if err == nil && (len(raft.Servers) < 2 || !raft.Servers[0].Voter || !raft.Servers[1].Voter) {
			err = errors.New("there is one voter")
		}
		return err
	})
	s.awaitHealthy("Failover possible")

	// The brokers' own server goes on answering, and can commit nothing.
	second.Kill()
	s.neverPasses("brokers 1, 2 and 3 cannot use the registry", noFailover, "consul operator raft list-peers")
	s.awaitShown(s.other(), health.RegistryUnusable, health.Impossible)
	second.Launch()
	s.awaitHealthy("Failover possible")
}

func TestHealthWhileConsulHangs(t *testing.T) {
	t.Parallel()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3}))
	s.Consul.Pause()
	s.neverPasses("brokers 1, 2 and 3 cannot use the registry", noFailover, "consul operator raft list-peers")
	s.awaitShown(s.other(), health.RegistryUnusable, health.Impossible)
	s.Consul.Resume()
	s.awaitHealthy("Failover possible")
}

func TestHealthWithNoController(t *testing.T) {
	t.Parallel()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 2}))
	// Consul lets nobody take a lock for as long as the delay of the session that last held it.
	const lock = "troupe/troupe/state/lock"
	consul := consulClient(t, s.Consul, "")
	session, _, err := consul.Session().Create(&api.SessionEntry{LockDelay: rig.Patience}, nil)
	rig.Check(t, err)
	held, _, err := consul.KV().Get(lock, nil)
	rig.Check(t, err)
	taken, _, _, err := consul.Txn().Txn(api.TxnOps{
		{KV: &api.KVTxnOp{Verb: api.KVDelete, Key: lock}},
		{KV: &api.KVTxnOp{Verb: api.KVLock, Key: lock, Value: held.Value, Session: session}},
	}, nil)
	if !taken {
		t.Fatalf("the lock was not taken: %v", err)
	}
	_, err = consul.Session().Destroy(session, nil)
	rig.Check(t, err)
	s.neverPasses("Problem: no controller", noFailover)
	s.awaitShown(s.other(), health.NoController, health.Impossible)
}

func TestHealthNeedsEveryBrokersRightToWrite(t *testing.T) {
	t.Parallel()
	const root = "2f0e5c1a-6d3b-4c7e-9a58-0b1d2e3f4a5b"
	server := rig.StartConsul(t, rig.ConsulConfig{Token: root, HCL: `primary_datacenter = "dc1"
		acl { enabled = true, default_policy = "deny", tokens { master = "` + root + `", agent = "` + root + `" } }`})
	acl := consulClient(t, server, root).ACL()
	rules := func(onKeys, onSessions string) string {
		return `key_prefix "troupe/troupe/" { policy = "` + onKeys + `" }
			service_prefix "troupe" { policy = "write" }
			session_prefix "" { policy = "` + onSessions + `" }
			node_prefix "" { policy = "read" }`
	}
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: server})
	policies, tokens := map[*rig.Broker]*api.ACLPolicy{}, map[*rig.Broker]*api.ACLToken{}
	for _, b := range c.Brokers {
		rig.Eventually(t, "Consul's ACLs", func() (err error) {
			policies[b], _, err = acl.PolicyCreate(&api.ACLPolicy{Name: fmt.Sprint("broker-", b.ID), Rules: rules("write", "write")}, nil)
			return err
		})
		token, _, err := acl.TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policies[b].ID}}}, nil)
		rig.Check(t, err)
		tokens[b], b.Env = token, append(b.Env, "CONSUL_HTTP_TOKEN="+token.SecretID)
	}
	allow := func(b *rig.Broker, onKeys, onSessions string) {
		policies[b].Rules = rules(onKeys, onSessions)
		_, _, err := acl.PolicyUpdate(policies[b], nil)
		rig.Check(t, err)
	}
	revoke := func(b *rig.Broker) {
		_, err := acl.TokenDelete(tokens[b].AccessorID, nil)
		rig.Check(t, err)
	}
	s := startHealthy(t, c)

	// The check must fail for a controller that can read from Consul but not write.
	first := s.controller()
	allow(first, "read", "write")
	s.neverPasses(fmt.Sprintf("broker %d cannot use the registry", first.ID), "Permission denied")
	allow(first, "write", "write")
	s.awaitHealthy("Failover possible")

	// A broker that may not end sessions could not take the lock from a dead controller.
	second := s.other(s.controller())
	allow(second, "write", "read")
	s.neverPasses(fmt.Sprintf("broker %d cannot use the registry", second.ID), "Permission denied")
	allow(second, "write", "write")
	s.awaitHealthy("Failover possible")

	controller := s.controller()
	one := s.other(controller)
	revoke(one)
	s.neverPasses(fmt.Sprintf("broker %d cannot use the registry", one.ID), "Failover possible")
	s.awaitShown(one, health.RegistryUnusable, health.Possible)

	revoke(s.other(controller, one))
	s.neverPasses("no other broker can take over", noFailover)
	s.awaitShown(controller, health.NoSuccessor, health.Impossible)
}

func TestHealthWithABrokerThatIsSilentAndNotYetFenced(t *testing.T) {
	t.Parallel()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Settings: []string{"broker.session.timeout.ms=120000"}}))
	controller := s.controller()
	silent := s.other(controller)
	silent.Pause()
	s.awaitShown(controller, health.BrokerFailing, health.Possible)
	silent.Resume()
	s.awaitHealthy("Failover possible")
}

func TestHealthWithAnInSyncReplicaThatIsDamaged(t *testing.T) {
	t.Parallel()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3, Consul: rig.StartConsul(t, rig.ConsulConfig{Durable: true})}))
	leader := s.leader(topic, 0)
	rig.Check(t, write(leader, topic, -1, "a record that will rot"))
	// Without Consul the replica cannot withdraw, so the metadata still has it in sync.
	s.Consul.Kill()
	segment := s.segments(leader, topic, 0)[0]
	data, err := os.ReadFile(segment)
	rig.Check(t, err)
	rig.Check(t, os.WriteFile(segment, []byte(strings.Replace(string(data), "rot", "rat", 1)), 0o644))
	_, _, _ = rig.Exec("", rig.TroupePath(t), "consume", topic, "--until-end", "--timeout", "2s", "-b", leader.Addr) // It meets the damage, and fails.
	s.neverPasses(fmt.Sprintf("broker %d cannot use replicas that count as in sync", leader.ID), topic+"-0")
	s.Consul.Start()
	s.awaitHealthy("Failover possible")
}

func TestHealthSaysThatAPartitionWaitsForAnOperator(t *testing.T) {
	t.Parallel()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{Brokers: 2}))
	s.CreateTopic("single", 1, 1)
	host := s.leader("single", 0)
	rig.Eventually(t, "a write", func() error { return write(host, "single", -1, "the only copy") })
	rig.Check(t, host.Stop())
	s.neverPasses(fmt.Sprintf("single-0: All its records are known to be only on broker %d. Start broker %[1]d.", host.ID))

	host.Wipe()
	host.Start()
	const command = "troupe cluster elect single 0 --unclean"
	s.neverPasses("1 partition waiting for an operator", fmt.Sprintf("single-0: Every replica that had all its records has lost data, on broker %d.", host.ID), command)
	s.awaitShown(host, health.DataLost, health.Possible)
	rig.Check(t, lacking(s.page(host, "/api/v1/topics/single/partitions"), command))
	rig.Output(t, "", slices.Concat([]string{rig.TroupePath(t)}, strings.Fields(command)[1:], []string{"-b", host.Addr})...)
	s.awaitHealthy()
}

func TestHealthOfALoneBroker(t *testing.T) {
	t.Parallel()
	s := startHealthy(t, rig.NewTroupe(t, rig.TroupeConfig{}))
	s.awaitHealthy("Failover none, with a single broker")
	rig.Check(t, lacking(s.page(s.other(), "/metrics"), "troupe_healthy 1", "troupe_failover_possible 1"))
}

func TestHealthDuringAnUpgrade(t *testing.T) {
	t.Parallel()
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3})
	for _, b := range c.Brokers {
		b.Command[0] = rig.ReleasePath(t)
	}
	s := startHealthy(t, c)
	s.awaitHealthy("Failover not tested (the broker that answered is Kafka, or an older Troupe)")

	_, err := consulClient(t, s.Consul, "").KV().DeleteTree("troupe/", nil)
	rig.Check(t, err)
	s.awaitCallForRestore()
	s.neverPasses("the controller does not answer", noFailover, "troupe cluster restore")
	s.restore()

	for _, b := range s.Brokers {
		s.awaitHealthy("older")
		rig.Check(t, b.Stop())
		b.Command[0] = rig.TroupePath(t)
		b.Start()
		if b == s.Brokers[0] {
			s.awaitHealthy("Feature level 1 (it rises to")
		}
	}
	s.awaitHealthy("Failover possible", fmt.Sprint("Feature level ", metadata.SupportedLevel, " Topics"))
}
