package cluster_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/cluster"
)

const anyPort = "127.0.0.1:0"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func config(t *testing.T) cluster.Config {
	return cluster.Config{DataDir: filepath.Join(t.TempDir(), "data"), Listen: anyPort, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func start(t *testing.T, config cluster.Config) *cluster.Broker {
	t.Helper()
	broker, err := cluster.Start(t.Context(), config)
	check(t, err)
	t.Cleanup(func() { check(t, broker.Close()) })
	return broker
}

func metadata(t *testing.T, addr string) kadm.Metadata {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	check(t, err)
	defer client.Close()
	m, err := kadm.NewClient(client).BrokerMetadata(t.Context())
	check(t, err)
	return m
}

func TestFieldsOverrideSettingsAndEachListenerAdvertisesItself(t *testing.T) {
	c := config(t)
	c.NodeID, c.Rack = 7, "east"
	c.Listen, c.Advertise = "INSIDE://127.0.0.1:0,OUTSIDE://127.0.0.1:0", "OUTSIDE://localhost:0"
	c.Settings = map[string]string{"node.id": "3", "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT"}
	broker := start(t, c)
	if len(c.Settings) != 2 || broker.NodeID() != 7 || broker.HTTPAddr() != "" || broker.PeerAddr() != "" || broker.DataDir() != c.DataDir {
		t.Errorf("node %d, HTTP %q, peers %q, settings %v", broker.NodeID(), broker.HTTPAddr(), broker.PeerAddr(), c.Settings)
	}
	for i, host := range []string{"127.0.0.1", "localhost"} {
		l := broker.Listeners()[i]
		told := metadata(t, l.Addr).Brokers[0]
		bound, err := net.ResolveTCPAddr("tcp", l.Addr)
		check(t, err)
		if told.NodeID != 7 || *told.Rack != "east" || told.Host != host || int(told.Port) != bound.Port || !strings.HasPrefix(l.Advertised, host) {
			t.Errorf("on %+v clients are told %+v", l, told)
		}
	}
}

func TestBrokerOutlivesTheContextAndKeepsItsIdentity(t *testing.T) {
	c := config(t)
	ctx, cancel := context.WithCancel(t.Context())
	first, err := cluster.Start(ctx, c)
	cancel()
	check(t, err)
	id := metadata(t, first.Addr()).Cluster
	waited := make(chan error)
	go func() { waited <- first.Wait() }()
	check(t, errors.Join(first.Close(), first.Close(), <-waited))

	c.Listen = first.Addr()
	if again := metadata(t, start(t, c).Addr()).Cluster; id == "" || again != id {
		t.Errorf("the cluster ID went from %q to %q", id, again)
	}
}

func TestHealthChecks(t *testing.T) {
	c := config(t)
	c.HTTP = anyPort
	broker := start(t, c)
	defer http.DefaultClient.CloseIdleConnections()
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusOK, "/other": http.StatusNotFound} {
		response, err := http.Get("http://" + broker.HTTPAddr() + path)
		check(t, err)
		check(t, response.Body.Close())
		if response.StatusCode != want {
			t.Errorf("%s gives %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestConnectionOverTheLimitIsClosed(t *testing.T) {
	c := config(t)
	c.Settings = map[string]string{"max.connections": "0"}
	conn, err := net.Dial("tcp", start(t, c).Addr())
	check(t, err)
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	check(t, conn.Close())
}

func TestFailedStartSaysWhyAndHoldsNothing(t *testing.T) {
	running := start(t, config(t))
	stamped := config(t)
	check(t, start(t, stamped).Close())
	file := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(file, nil, 0o600))

	for want, change := range map[string]func(*cluster.Config){
		"another address with --listen": func(c *cluster.Config) { c.Listen = running.Addr() },
		"another address with --http":   func(c *cluster.Config) { c.HTTP = running.Addr() },
		"locked by another process":     func(c *cluster.Config) { c.DataDir = running.DataDir() },
		"node 1":                        func(c *cluster.Config) { c.DataDir, c.NodeID = stamped.DataDir, 2 },
		file:                            func(c *cluster.Config) { c.DataDir = file },
		"TLS needs a certificate":       func(c *cluster.Config) { c.Listen = "SSL://" + anyPort },
		"it must be HOST:PORT":          func(c *cluster.Config) { c.HTTP = "9644" },
		"the nearest is num.partitions": func(c *cluster.Config) { c.Settings = map[string]string{"num.partition": "1"} },
		"needs a --node-id":             func(c *cluster.Config) { c.Consul = running.Addr() },
		"need --consul":                 func(c *cluster.Config) { c.PeerListen = anyPort },
	} {
		c := config(t)
		change(&c)
		broker, err := cluster.Start(t.Context(), c)
		if err == nil {
			check(t, broker.Close())
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, want)
		}
	}
	start(t, stamped)
}

func TestKafkasFolderIsRefusedUntouched(t *testing.T) {
	c := config(t)
	check(t, os.MkdirAll(c.DataDir, 0o750))
	check(t, os.WriteFile(filepath.Join(c.DataDir, "meta.properties"), []byte("version=1\nnode.id=1\n"), 0o600))
	if _, err := cluster.Start(t.Context(), c); err == nil || !strings.Contains(err.Error(), "Kafka") {
		t.Fatalf("got %v", err)
	}
	if entries, err := os.ReadDir(c.DataDir); err != nil || len(entries) != 1 {
		t.Errorf("the folder now holds %v, %v", entries, err)
	}
}

func TestContextEndsAStartThatWaitsForConsul(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	leaderless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		cancel()
		http.Error(w, "No cluster leader", http.StatusInternalServerError)
	}))
	defer leaderless.Close()
	c := config(t)
	c.Consul, c.NodeID, c.PeerListen = leaderless.Listener.Addr().String(), 1, anyPort
	if _, err := cluster.Start(ctx, c); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
