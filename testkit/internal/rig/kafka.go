package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// KafkaConfig describes a cluster of Apache Kafka. Every node is both a broker and
// a KRaft controller.
type KafkaConfig struct {
	// Nodes is their number. The default is 1.
	Nodes int
	// Settings are KEY=VALUE pairs for every node. Kafka's defaults hold otherwise,
	// except that internal topics ask for no more replicas than there are nodes.
	Settings []string
	// Production gives each JVM the heap and flags of Kafka's own start script.
	// Otherwise it is tuned to start quickly, which is unfair in a benchmark.
	Production bool
}

// StartKafka starts a cluster and waits until every node is ready.
func StartKafka(t T, config KafkaConfig) *Cluster {
	t.Helper()
	return NewKafka(t, config).Start()
}

// NewKafka prepares a cluster with formatted data folders, and launches no node.
func NewKafka(t T, config KafkaConfig) *Cluster {
	t.Helper()
	nodes := max(config.Nodes, 1)
	controllers, voters := make([]string, nodes), make([]string, nodes)
	for i := range nodes {
		controllers[i] = FreeAddr(t)
		voters[i] = fmt.Sprintf("%d@%s", i+1, controllers[i])
	}
	flags := quickJVM
	if config.Production {
		flags = productionJVM
	}
	c := new(Cluster)
	for i := range nodes {
		dir := t.TempDir()
		b := &Broker{ID: int32(i + 1), Addr: FreeAddr(t), Dir: filepath.Join(dir, "data"), quorumAddr: controllers[i]}
		identity := []string{
			"process.roles=broker,controller",
			fmt.Sprint("node.id=", b.ID),
			"listeners=PLAINTEXT://" + b.Addr + ",CONTROLLER://" + controllers[i],
			"controller.listener.names=CONTROLLER",
			"controller.quorum.voters=" + strings.Join(voters, ","),
		}
		Check(t, os.CopyFS(b.Dir, os.DirFS(formattedFolder(t, b.ID, identity))))
		file := filepath.Join(dir, "server.properties")
		Check(t, writeProperties(file, b.Dir, identity, []string{
			fmt.Sprint("offsets.topic.replication.factor=", min(nodes, 3)),
			fmt.Sprint("transaction.state.log.replication.factor=", min(nodes, 3)),
			fmt.Sprint("transaction.state.log.min.isr=", min(nodes, 2)),
		}, config.Settings))
		b.Process = NewProcess(t, fmt.Sprintf("kafka %d", b.ID), java(flags, KafkaClassPath(t), "kafka.Kafka", file)...)
		b.ready = func() error { return b.Sees(1) }
		c.Brokers = append(c.Brokers, b)
	}
	return c
}

// formattedFolder gives a new node's data folder to copy, which saves a JVM start.
// With static voters it holds no address, so it serves every cluster.
func formattedFolder(t T, id int32, identity []string) string {
	t.Helper()
	classPath := KafkaClassPath(t)
	dir := cached(t, fmt.Sprintf("kafka-%s-node-%d", KafkaVersion, id), func(dir string) error {
		file := filepath.Join(dir, "server.properties")
		argv := Java(classPath, "kafka.tools.StorageTool", "format", "--config", file, "--cluster-id", "dHJvdXBlLXJpZy1rYWZrYQ")
		return errors.Join(writeProperties(file, filepath.Join(dir, "data"), identity), run("", argv[0], argv[1:]...))
	})
	return filepath.Join(dir, "data")
}

func writeProperties(file, logDir string, settings ...[]string) error {
	lines := append(slices.Concat(settings...), "log.dirs="+logDir)
	return os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}
