//go:build hosts && linux

package hosts

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// documented gives the first code block in a language from the steps for three hosts.
func documented(t *testing.T, language string) string {
	page, err := os.ReadFile("../../../docs/operations.md")
	rig.Check(t, err)
	found := regexp.MustCompile("(?s)\n## Three hosts\n.*?```" + language + "\n(.*?)```").FindSubmatch(page)
	if found == nil {
		t.Fatalf("the steps for three hosts have no %s block", language)
	}
	return string(found[1])
}

// adapt does what the page says, "change the address and the node ID", and moves the
// files under a folder of the host's own.
func (h *host) adapt(text, root string) string {
	return strings.NewReplacer(
		`["10.0.0.1"`, `["10.0.0.1"`, "10.0.0.1", h.ip, "node.id=1", fmt.Sprint("node.id=", h.id),
		"/var/lib/", root+"/", "/etc/troupe/", root+"/", "/usr/local/bin/troupe", rig.TroupePath(h.t),
	).Replace(text)
}

func (h *host) startConsul() {
	root := h.t.TempDir()
	file := filepath.Join(root, "consul.hcl")
	rig.Check(h.t, os.WriteFile(file, []byte(h.adapt(documented(h.t, "hcl"), root)), 0o644))
	// The namespaces share a host name, which would be the node's.
	rig.NewProcess(h.t, "consul "+h.name, h.on(rig.ConsulPath(h.t), "agent", "-config-file", file,
		"-node", h.name, "-hcl", "disable_update_check = true")...).Launch()
}

// raftPeers gives a line for each Consul server.
func (h *host) raftPeers() (string, error) {
	out, complaint, err := rig.Exec("", h.on(rig.ConsulPath(h.t), "operator", "raft", "list-peers")...)
	if err != nil || strings.Count(out, " true ") != 3 {
		return "", fmt.Errorf("want three voters, got: %s%s", out, complaint)
	}
	return out, nil
}

// startBroker runs the systemd unit's command.
func (h *host) startBroker() *rig.Broker {
	root := h.t.TempDir()
	properties := h.adapt(documented(h.t, "properties"), root) + strings.Join(workload.BrokerSettings(), "\n")
	rig.Check(h.t, os.WriteFile(filepath.Join(root, "server.properties"), []byte(properties), 0o644))
	_, command, _ := strings.Cut(strings.ReplaceAll(documented(h.t, "ini"), "\\\n", " "), "ExecStart=")
	command, _, _ = strings.Cut(command, "\n")
	b := &rig.Broker{
		Process: rig.NewProcess(h.t, "troupe "+h.name, h.on(strings.Fields(h.adapt(command, root))...)...),
		ID:      h.id, Addr: h.ip + ":9092", Dir: filepath.Join(root, "troupe"),
	}
	b.Launch()
	return b
}

func setUp(t *testing.T, hosts []*host) *rig.Cluster {
	for _, h := range hosts {
		h.startConsul()
	}
	rig.Eventually(t, "Consul", func() error {
		_, err := hosts[0].raftPeers()
		return err
	})
	cluster := new(rig.Cluster)
	for _, h := range hosts {
		cluster.Brokers = append(cluster.Brokers, h.startBroker())
	}
	for i, b := range cluster.Brokers {
		b.Await("readiness", func() error {
			if _, _, err := rig.Exec("", hosts[i].on("curl", "--fail", "--noproxy", "*", "http://127.0.0.1:9644/readyz")...); err != nil {
				return err
			}
			return b.Sees(len(hosts))
		})
	}
	return cluster
}
