package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The families of systems. Each is a column of the table, which shows for each
// metric the member that did best.
const (
	troupe = "Troupe"
	kafka  = "Kafka"
	pipe   = "pipe"
	// baseline is an earlier Troupe.
	baseline = "baseline"
)

// system is a broker implementation under test, with its settings.
type system struct {
	name, family string
	settings     []string
	// jit is set if the system compiles itself as it runs, and so needs a long warm-up.
	jit bool
	// prepare gives a cluster that has not been launched.
	prepare func(t rig.T, brokers int, settings []string) *rig.Cluster
	// controller asks a broker which node is the active controller.
	controller func(*rig.Broker) (int32, error)
}

func knownSystems() []*system {
	return []*system{
		{name: troupe, family: troupe, prepare: prepareTroupe, controller: troupeController},
		{name: kafka, family: kafka, prepare: prepareKafka, controller: kafkaController, jit: true},
		{name: "Kafka-tuned", family: kafka, prepare: prepareKafka, controller: kafkaController, jit: true, settings: []string{
			fmt.Sprint("num.network.threads=", runtime.NumCPU()), fmt.Sprint("num.io.threads=", runtime.NumCPU()),
			// The kernel then sizes the sockets' buffers, as it does Troupe's.
			"socket.send.buffer.bytes=-1", "socket.receive.buffer.bytes=-1", "replica.socket.receive.buffer.bytes=-1",
		}},
		{name: pipe, family: pipe, prepare: preparePipe},
	}
}

// newBaseline gives the system that runs another troupe binary.
func newBaseline(path string, settings []string) (*system, error) {
	binary, err := exec.LookPath(path)
	if err != nil {
		return nil, fmt.Errorf("-baseline must name the earlier binary: %w", err)
	}
	prepare := func(t rig.T, brokers int, settings []string) *rig.Cluster {
		cluster := prepareTroupe(t, brokers, settings)
		for _, b := range cluster.Brokers {
			b.Command[0] = binary
		}
		return cluster
	}
	return &system{name: baseline, family: baseline, settings: settings, prepare: prepare, controller: troupeController}, nil
}

// consulDisk is the value of -consul-disk.
var consulDisk string

func prepareTroupe(t rig.T, brokers int, settings []string) *rig.Cluster {
	config := rig.TroupeConfig{Brokers: brokers, Settings: settings}
	if brokers > 1 {
		// Like KRaft's quorum, it syncs metadata to the same disk as the logs, unless told otherwise.
		config.Consul = rig.StartConsul(t, rig.ConsulConfig{Durable: true, Disk: consulDisk})
	}
	return rig.NewTroupe(t, config)
}

func prepareKafka(t rig.T, brokers int, settings []string) *rig.Cluster {
	// By default Kafka keeps deleted files for a minute, which would leave the disk
	// unbounded and charge their write-back to whoever is measured next.
	settings = append([]string{"log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100"}, settings...)
	return rig.NewKafka(t, rig.KafkaConfig{Nodes: brokers, Settings: settings, Production: true})
}

func troupeController(b *rig.Broker) (int32, error) {
	metadata, err := b.Metadata()
	if err != nil {
		return 0, err
	}
	return metadata.ControllerID, nil
}

// kafkaController asks the quorum, since Kafka's Metadata names a broker at random.
func kafkaController(b *rig.Broker) (int32, error) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}
	response, err := rig.Request(b.Addr, request)
	if err != nil {
		return 0, err
	}
	topics := response.(*kmsg.DescribeQuorumResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return 0, errors.New("the quorum gave no answer")
	}
	return topics[0].Partitions[0].LeaderID, kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
}

// target is a cluster of one system.
type target struct {
	*rig.Cluster
	*system
	t      rig.T
	topics int
}

func (s *system) target(t rig.T, brokers int, settings ...string) *target {
	return &target{Cluster: s.prepare(t, brokers, slices.Concat(settings, s.settings)), system: s, t: t}
}

// start launches a new cluster, and waits until it is ready.
func (s *system) start(t rig.T, brokers int, settings ...string) *target {
	g := s.target(t, brokers, settings...)
	g.Start()
	return g
}

// dial connects to the first broker, until the line ends.
func (g *target) dial() *conn {
	c, err := dial(g.Brokers[0].Addr, loadTimeout)
	rig.Check(g.t, err)
	g.t.Cleanup(c.close)
	return c
}

// check fails the line for an error code.
func (g *target) check(code int16) { rig.Check(g.t, kerr.ErrorForCode(code)) }

func (b *bench) systemsOf(family string) []*system {
	return slices.DeleteFunc(slices.Clone(b.systems), func(s *system) bool { return s.family != family })
}

// hasDefaults reports whether the system is a real broker on its default settings.
func (s *system) hasDefaults() bool { return s.name == s.family && s.family != pipe }

// defaultSystems gives the real brokers on their default settings, for the lines in which thread counts
// play no part.
func (b *bench) defaultSystems() []*system {
	return slices.DeleteFunc(slices.Clone(b.systems), func(s *system) bool { return !s.hasDefaults() })
}

// brokers gives the shared clusters, without the pipe.
func (b *bench) brokers() []*target {
	return slices.DeleteFunc(slices.Clone(b.shared), func(g *target) bool { return g.family == pipe })
}

// startWarm starts a cluster of each system and warms it up. They idle while
// another is measured.
func (b *bench) startWarm(brokers int) (targets []*target) {
	for _, s := range b.systems {
		if s.family == pipe && brokers > 1 {
			continue
		}
		g := s.target(b.t, brokers, "group.initial.rebalance.delay.ms=0")
		if s.family != pipe {
			g.Start()
		}
		// Several JVMs share the cores with each other's compilers, and much of a short
		// round goes to making and deleting its topic. So they need far more, in long rounds.
		warming, length := *b, b.WarmUp
		if brokers > 1 && s.jit {
			warming.Round, length = 8*b.Round, 5*b.WarmUp
		}
		b.warm(g, length, func() {
			for _, s := range []batchShape{smallRecords, largeRecords} {
				warming.fill(g, s, load{partitions: ratePartitions, producers: b.Clients, bytes: b.RoundBytes, reading: b.Round / 2})
			}
		})
		targets = append(targets, g)
	}
	return targets
}

// warm runs a load once. On a system with a JIT compiler it repeats the load for that long.
func (b *bench) warm(g *target, length time.Duration, load func()) {
	for start := time.Now(); length > 0; {
		load()
		if !g.jit || time.Since(start) >= length {
			return
		}
	}
}

// compare measures the targets in alternation. First it runs the measurement unrecorded on each JVM, so
// that code which earlier lines did not use is compiled.
func (b *bench) compare(targets []*target, measure func(*target)) {
	b.report.mute(true)
	for _, g := range targets {
		if g.jit {
			b.warm(g, b.WarmUp/6, func() { measure(g) })
		}
	}
	b.report.mute(false)
	alternate(b.Rounds, targets, measure)
}

// newTopic makes a topic with a replica on every broker.
func (g *target) newTopic(partitions int32, settings ...string) string {
	g.topics++
	name := "bench" + strconv.Itoa(g.topics)
	g.CreateTopic(name, partitions, int16(len(g.Brokers)), settings...)
	return name
}

// deleteTopic returns once the topic's files are gone, so that the work of
// deleting them falls into no measurement.
func (g *target) deleteTopic(name string) {
	response, err := rig.Request(g.Brokers[0].Addr, &kmsg.DeleteTopicsRequest{Version: 4, TimeoutMillis: 15_000, TopicNames: []string{name}})
	rig.Check(g.t, err)
	g.check(response.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
	rig.Eventually(g.t, "the deletion of "+name, func() error {
		if left := g.logBytes(name); left > 0 {
			return fmt.Errorf("%d bytes are left", left)
		}
		return nil
	})
}

// segments gives the paths of a topic's segments on all brokers.
func (g *target) segments(topic string) (paths []string) {
	for _, b := range g.Brokers {
		files, err := filepath.Glob(filepath.Join(b.Dir, topic+"-*", "*.log"))
		rig.Check(g.t, err)
		paths = append(paths, files...)
	}
	return paths
}

func (g *target) logBytes(topic string) (total int64) {
	for _, file := range g.segments(topic) {
		if info, err := os.Stat(file); err == nil { // else deleted meanwhile
			total += info.Size()
		}
	}
	return total
}

// leaders gives the address of each partition's leader.
func (g *target) leaders(topic string) ([]string, error) {
	state, err := g.Brokers[0].Topic(topic)
	if err != nil {
		return nil, err
	}
	addrs := make([]string, len(state.Partitions))
	for _, p := range state.Partitions {
		if p.Leader < 1 {
			return nil, fmt.Errorf("%s-%d has no leader", topic, p.Partition)
		}
		addrs[p.Partition] = g.Broker(p.Leader).Addr
	}
	return addrs, nil
}

// usage is what a cluster's processes take. Consul counts as part of Troupe.
type usage struct {
	cpu      time.Duration
	resident int64
}

func (g *target) usage() (total usage) {
	var pids []int
	for _, b := range g.Brokers {
		pids = append(pids, b.PID())
	}
	if g.Consul != nil {
		pids = append(pids, g.Consul.PID())
	}
	for _, pid := range pids {
		cpu, err := cpuTime(pid)
		rig.Check(g.t, err)
		status, err := processStatus(pid)
		rig.Check(g.t, err)
		total.cpu += cpu
		total.resident += int64(status.VmRSS)
	}
	return total
}

func processStatus(pid int) (procfs.ProcStatus, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return process.NewStatus()
}

// awaitWritable waits until each leader has opened its log, which Kafka does a moment after
// it names itself in Metadata. It gives the sum of the partitions' high watermarks.
func (g *target) awaitWritable(topic string) (records int64) {
	rig.Eventually(g.t, "the leaders of "+topic, func() error {
		leaders, err := g.leaders(topic)
		records = 0
		for addr, partitions := range byLeader(leaders, 0, 1) {
			asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
			for _, index := range partitions {
				asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: -1})
			}
			response, err := rig.Request(addr, &kmsg.ListOffsetsRequest{Version: 6, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}})
			if err != nil {
				return err
			}
			for _, p := range response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions {
				if p.ErrorCode != 0 {
					return kerr.ErrorForCode(p.ErrorCode)
				}
				records += p.Offset
			}
		}
		return err
	})
	return records
}

// awaitRecords is awaitWritable for a topic that must hold exactly that many records.
func (g *target) awaitRecords(topic string, want int64) {
	rig.Eventually(g.t, "the records of "+topic, func() error {
		if got := g.awaitWritable(topic); got != want {
			return fmt.Errorf("it has %d, but %d were acknowledged", got, want)
		}
		return nil
	})
}
