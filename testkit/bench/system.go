package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// system is a broker implementation under test.
type system struct {
	name     string
	settings []string
	// jit is set if the system compiles itself as it runs, and so needs a long warm-up.
	jit bool
	// prepare gives a cluster that has not been launched.
	prepare func(t rig.T, brokers int, settings []string) *rig.Cluster
	// controller asks a broker which node is the active controller.
	controller func(*rig.Broker) (int32, error)
}

func knownSystems() []*system {
	return []*system{
		{name: "Troupe", prepare: prepareTroupe, controller: troupeController},
		{name: "Kafka", prepare: prepareKafka, controller: kafkaController, jit: true},
	}
}

func prepareTroupe(t rig.T, brokers int, settings []string) *rig.Cluster {
	config := rig.TroupeConfig{Brokers: brokers, Settings: settings}
	if brokers > 1 {
		// Like KRaft's quorum, it syncs metadata to the same disk as the logs.
		config.Consul = rig.StartConsul(t, rig.ConsulConfig{Durable: true})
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

// startAll starts a cluster of each system. They idle while another is measured.
func (b *bench) startAll(brokers int) []*target {
	var targets []*target
	for _, s := range b.systems {
		g := s.target(b.t, brokers)
		g.Start()
		targets = append(targets, g)
	}
	return targets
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
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Version, request.TopicNames = 4, []string{name}
	response, err := rig.Request(g.Brokers[0].Addr, request)
	rig.Check(g.t, err)
	rig.Check(g.t, kerr.ErrorForCode(response.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode))
	rig.Eventually(g.t, "the deletion of "+name, func() error {
		if left := g.logBytes(name); left > 0 {
			return fmt.Errorf("%d bytes are left", left)
		}
		return nil
	})
}

// logBytes gives the size of a topic's segments on all brokers.
func (g *target) logBytes(topic string) (total int64) {
	for _, b := range g.Brokers {
		files, err := filepath.Glob(filepath.Join(b.Dir, topic+"-*", "*.log"))
		rig.Check(g.t, err)
		for _, file := range files {
			if info, err := os.Stat(file); err == nil { // else deleted meanwhile
				total += info.Size()
			}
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
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		rig.Check(g.t, err)
		u, err := parseStat(string(stat))
		rig.Check(g.t, err)
		total.cpu += u.cpu
		total.resident += u.resident
	}
	return total
}

// parseStat reads utime, stime and rss, which proc(5) numbers 14, 15 and 24.
func parseStat(stat string) (usage, error) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every platform that Go supports
	// The second field, the program's name, may hold spaces.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 22 {
		return usage{}, fmt.Errorf("a short line from /proc: %q", stat)
	}
	var user, kernel, pages int64
	_, err := fmt.Sscan(fields[14-3]+" "+fields[15-3]+" "+fields[24-3], &user, &kernel, &pages)
	return usage{cpu: time.Duration(user+kernel) * tick, resident: pages * int64(os.Getpagesize())}, err
}
