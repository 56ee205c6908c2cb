package rig

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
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
}

// Consul is a Consul server. It keeps its ports from one launch to the next.
type Consul struct {
	*Process
	// Addr is the HTTP API, as HOST:PORT.
	Addr string
	// Dir is the data folder, if it has one.
	Dir string

	token string
}

// StartConsul starts a server and waits until it leads.
func StartConsul(t T, config ConsulConfig) *Consul {
	t.Helper()
	dir, port := t.TempDir(), FreePort(t)
	var elsewhere string
	if config.Disk != "" {
		var err error
		elsewhere, err = os.MkdirTemp(config.Disk, "consul-")
		Check(t, err)
		t.Cleanup(func() { Check(t, os.RemoveAll(elsewhere)) })
	}
	c := &Consul{Addr: loopback(port), token: config.Token}
	settings := map[string]any{
		"node_name":            "rig",
		"bind_addr":            "127.0.0.1",
		"client_addr":          "127.0.0.1",
		"log_level":            "warn",
		"disable_update_check": true,
		"connect":              map[string]any{"enabled": false},
		"performance":          map[string]any{"raft_multiplier": 1},
		"ports": map[string]int{
			"http": port, "server": FreePort(t), "serf_lan": FreePort(t), "serf_wan": -1, "dns": -1, "grpc": -1,
		},
	}
	file := filepath.Join(dir, "consul.json")
	command := []string{ConsulPath(t), "agent", "-config-file", file}
	if config.Durable {
		c.Dir = filepath.Join(dir, "data")
		if config.Disk != "" {
			c.Dir = elsewhere
		}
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
	text, err := json.Marshal(settings)
	Check(t, err)
	Check(t, os.WriteFile(file, text, 0o644))
	c.Process = NewProcess(t, "consul", command...)
	c.Start()
	return c
}

// Start launches the server and waits until it leads and has registered its node,
// which a session needs.
func (c *Consul) Start() {
	c.t.Helper()
	c.Launch()
	c.Await("leadership", func() error {
		checks, err := httpGet(c.Addr, "/v1/health/node/rig?consistent&token="+c.token)
		if err == nil && !strings.Contains(checks, "serfHealth") {
			err = errors.New("its node is not in the catalog")
		}
		return err
	})
}
