package policy_test

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/settings"
)

// cluster plays the controller's actor: it makes drafts and commits them.
type cluster struct {
	static *settings.Broker
	policy *policy.Policy
	image  *metadata.Image
	draft  *policy.Draft
	now    time.Time
	starts uint64
	// held is the removals that a transcript has put aside to confirm later.
	held []metadata.Removal
	// first has each broker's first incarnation, which is also the ID of its first disk.
	first map[int32]messages.UUID
}

func newCluster(static map[string]string, level metadata.FeatureLevel) *cluster {
	c := &cluster{static: settings.Must(static), image: metadata.EmptyImage(), first: map[int32]messages.UUID{}}
	c.policy = policy.New(c.static, rand.NewPCG(1, 2).Uint64)
	c.draft = c.policy.Draft(c.image)
	c.draft.TakeOver(1)
	if level > metadata.FirstLevel {
		c.draft.RaiseLevel(level)
	}
	c.commit()
	return c
}

// commit applies the draft by way of its stored form, and gives what it logged.
func (c *cluster) commit() string {
	base := c.image.Encode()
	if delta := c.draft.Delta(); delta != nil {
		next := must(c.image.Apply(must(metadata.DecodeDelta(delta.Encode()))))
		if !bytes.Equal(c.image.Encode(), base) {
			panic("a delta changed the image before it")
		}
		c.image = next
	}
	var log strings.Builder
	c.draft.Log(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}})))
	c.policy.LogEndQueries(c.image, c.now)
	c.draft = c.policy.Draft(c.image)
	return log.String()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func number(s string) int32 { return int32(must(strconv.ParseInt(s, 10, 32))) }

// numbers reads "1,2,3". A dash is an empty list.
func numbers(s string) []int32 {
	list := []int32{}
	for item := range strings.SplitSeq(s, ",") {
		if item != "-" {
			list = append(list, number(item))
		}
	}
	return list
}

// command is one step of a transcript: words, and options written name=value.
type command struct {
	words   []string
	options [][2]string
}

func parseCommand(text string) command {
	var c command
	for field := range strings.FieldsSeq(text) {
		if name, value, isOption := strings.Cut(field, "="); isOption {
			c.options = append(c.options, [2]string{name, value})
		} else {
			c.words = append(c.words, field)
		}
	}
	return c
}

func (c command) option(name string) string {
	for _, o := range c.options {
		if o[0] == name {
			return o[1]
		}
	}
	return ""
}

// configs gives the options that are settings.
func (c command) configs() (configs [][2]string) {
	for _, o := range c.options {
		if strings.Contains(o[0], ".") || o[0] == "preallocate" {
			configs = append(configs, o)
		}
	}
	return configs
}

func splitPartition(name string) (string, int32) {
	topic, index, _ := strings.Cut(name, "-")
	return topic, number(index)
}

func (c *cluster) partitionID(name string) messages.PartitionID {
	topic, index := splitPartition(name)
	return messages.PartitionID{Topic: c.image.Topic(topic).ID, Index: index}
}

// follower reads "2" as broker 2's registration, and "2old" as an earlier one.
func (c *cluster) follower(word string) messages.Follower {
	node, old := strings.CutSuffix(word, "old")
	f := messages.Follower{Node: number(node), BrokerEpoch: c.draft.Broker(number(node)).Epoch}
	if old {
		f.BrokerEpoch--
	}
	return f
}

// start registers a new process after a stop that was clean or unclean. Or its folder
// is wiped, a backup from before its last run, or the first that it ever had. "release" is an
// unclean start of a release that has no feature level.
func (c *cluster) start(node int32, stop, rack string) messages.Code {
	c.starts++
	incarnation := messages.NewUUID(func() uint64 { return c.starts })
	app := peer.Application{Disk: incarnation, Rack: rack, CleanEpoch: -1, Level: metadata.SupportedLevel}
	if b := c.draft.Broker(node); b != nil && stop != "wiped" {
		app.Disk, app.Runs = b.Disk, []messages.UUID{b.Incarnation}
		switch stop {
		case "backup":
			app.Runs = nil
		case "first":
			app.Disk, app.Runs = c.first[node], []messages.UUID{c.first[node]}
		case "release":
			app.Level, app.Runs = 0, nil
		case "clean":
			app.CleanEpoch = b.Epoch
		case "clean-before-restore":
			app.CleanEpoch, app.CleanIncarnation = 1, b.Incarnation
		case "clean-but-older":
			app.CleanEpoch = b.Epoch - 1
		case "again":
			incarnation = b.Incarnation
		}
	}
	c.first[node] = cmp.Or(c.first[node], incarnation)
	return c.draft.Register(node, incarnation, app)
}

// run carries out one command, and gives its answer unless that is a plain success.
func (c *cluster) run(text string) string {
	cmd := parseCommand(text)
	w, d := append(cmd.words, "", ""), c.draft
	var code messages.Code
	switch w[0] {
	case "start":
		for _, node := range numbers(w[1]) {
			code = c.start(node, w[2], cmd.option("rack"))
		}
	case "fence":
		for _, node := range numbers(w[1]) {
			d.Fence(node)
		}
	case "unfence":
		d.Unfence(number(w[1]))
	case "disk":
		d.SetDiskState(number(w[1]), map[string]metadata.DiskState{"full": metadata.DiskFull, "failing": metadata.DiskFailing}[w[2]])
	case "drain":
		code = d.Drain(c.follower(w[1]))
	case "propose":
		id := c.partitionID(w[1])
		p := c.image.Partition(id)
		report := peer.ReplicaReport{Partition: id, From: c.follower(cmp.Or(cmd.option("from"), fmt.Sprint(p.Leader)))}
		report.PartitionEpoch = number(cmp.Or(cmd.option("epoch"), fmt.Sprint(p.Epoch)))
		for member := range strings.SplitSeq(w[2], ",") {
			report.ISR = append(report.ISR, c.follower(member))
		}
		code = d.Report(report)
	case "withdraw":
		code = d.Report(peer.ReplicaReport{Partition: c.partitionID(w[1]), From: c.follower(w[2]), Withdraw: true})
	case "lose":
		end := messages.EpochEnd{Epoch: number(cmp.Or(cmd.option("epoch"), "0")), EndOffset: int64(number(cmp.Or(cmd.option("end"), "0")))}
		code = d.Report(peer.ReplicaReport{Partition: c.partitionID(w[1]), From: c.follower(w[2]), Withdraw: true, Lost: true, LostEnd: end})
	case "questions":
		var asked []int32
		for _, q := range c.policy.LogEndQueries(c.image, c.now) {
			asked = append(asked, q.Node)
		}
		return fmt.Sprint("ask ", asked)
	case "answer":
		id := c.partitionID(w[1])
		state := messages.ReplicaState{
			LeaderEpoch: number(cmp.Or(cmd.option("in"), fmt.Sprint(c.image.Partition(id).LeaderEpoch))),
			LastEpoch:   number(cmp.Or(cmd.option("epoch"), "0")), LogEndOffset: int64(number(cmd.option("end"))), Damaged: w[3] == "damaged",
		}
		state.HighWatermark = int64(number(cmp.Or(cmd.option("committed"), cmd.option("end"))))
		state.LogStartOffset, state.StartInDoubt = int64(number(cmp.Or(cmd.option("guessed"), "0"))), cmd.option("guessed") != ""
		// A tail is written as pairs of epoch and end offset.
		for pair := range slices.Chunk(numbers(cmp.Or(cmd.option("tail"), "-")), 2) {
			state.Tail = append(state.Tail, messages.EpochEnd{Epoch: pair[0], EndOffset: int64(pair[1])})
		}
		c.policy.RecordLogEnds([]messages.PartitionID{id}, &peer.LogEnds{From: c.follower(w[2]), States: []messages.ReplicaState{state}})
		d.Recover(c.now)
	case "wait":
		c.now = c.now.Add(must(time.ParseDuration(w[1])))
		d.Recover(c.now)
	case "rebalance":
		d.Rebalance()
	case "balance":
		return c.balance(must(time.ParseDuration(w[1])))
	case "restore":
		d.Restore(c.members(cmd.option("without")))
	case "restore-as-new":
		return fmt.Sprint("missing ", d.RestoreAsNew(c.members(cmd.option("without"))), ", brokers ", len(d.Brokers))
	case "raise":
		d.RaiseLevel(metadata.SupportedLevel)
	case "allocate":
		return fmt.Sprintln(d.AllocateProducerIDs())
	case "hold":
		c.held = slices.Collect(c.image.Removals.All())
	case "confirm":
		d.ConfirmRemovals(c.held)
	default:
		return c.admin(c.request(cmd))
	}
	if code != 0 {
		return messages.CodeName(code)
	}
	return ""
}

// members gives the registered brokers, less a list of them.
func (c *cluster) members(without string) (members []registry.Member) {
	for _, b := range c.image.Brokers {
		if !slices.Contains(numbers(cmp.Or(without, "-")), b.ID) {
			members = append(members, registry.Member{Node: b.ID, Incarnation: b.Incarnation, Disk: b.Disk})
		}
	}
	return members
}

func (c *cluster) request(cmd command) kmsg.Request {
	w, validate := append(cmd.words, "", ""), cmd.option("validate") != ""
	var assignments [][]int32
	if on := cmd.option("on"); on != "" {
		for list := range strings.SplitSeq(on, "/") {
			assignments = append(assignments, numbers(list))
		}
	}
	switch w[0] {
	case "create":
		r := &kmsg.CreateTopicsRequest{ValidateOnly: validate}
		for name := range strings.SplitSeq(w[1], ",") {
			t := kmsg.CreateTopicsRequestTopic{
				Topic: name, NumPartitions: number(cmp.Or(cmd.option("partitions"), "-1")), ReplicationFactor: int16(number(cmp.Or(cmd.option("replicas"), "-1"))),
			}
			for i, replicas := range assignments {
				t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
			}
			for _, o := range cmd.configs() {
				t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: o[0], Value: nullable(o[1])})
			}
			r.Topics = append(r.Topics, t)
		}
		return r
	case "widen":
		t := kmsg.CreatePartitionsRequestTopic{Topic: w[1], Count: number(w[2])}
		for _, replicas := range assignments {
			t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
		}
		return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{t}, ValidateOnly: validate}
	case "delete":
		r := &kmsg.DeleteTopicsRequest{}
		for name := range strings.SplitSeq(w[1], ",") {
			t := kmsg.DeleteTopicsRequestTopic{Topic: nullable(name)}
			if id := cmd.option("id"); id != "" {
				t.TopicID = cmp.Or(c.image.Topic(id), &metadata.Topic{ID: messages.UUID{1}}).ID
			}
			r.Topics = append(r.Topics, t)
		}
		return r
	case "set", "unset", "append", "subtract", "replace":
		return configRequest(cmd, validate)
	case "elect":
		r := &kmsg.ElectLeadersRequest{ElectionType: map[string]int8{"preferred": 0, "unclean": 1, "odd": 2, "lost": diagnostics.AcceptLossElection}[w[1]]}
		if w[2] != "" {
			topic, index := splitPartition(w[2])
			r.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{index}}}
		}
		return r
	case "reassign", "cancel":
		topic, index := splitPartition(w[1])
		p := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: index}
		if w[0] == "reassign" {
			p.Replicas = numbers(w[2])
		}
		return &kmsg.AlterPartitionAssignmentsRequest{
			AllowReplicationFactorChange: cmd.option("resize") != "no",
			Topics:                       []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{p}}},
		}
	case "reassignments":
		return &kmsg.ListPartitionReassignmentsRequest{}
	case "unregister":
		return &kmsg.UnregisterBrokerRequest{BrokerID: number(w[1])}
	}
	panic("unknown command " + w[0])
}

// configRequest reads a resource written as a topic's name, "cluster" or "broker/N".
func configRequest(cmd command, validate bool) kmsg.Request {
	kind, name := kmsg.ConfigResourceTypeTopic, cmd.words[1]
	if node, isBroker := strings.CutPrefix(name, "broker/"); isBroker {
		kind, name = kmsg.ConfigResourceTypeBroker, node
	} else if name == "cluster" {
		kind, name = kmsg.ConfigResourceTypeBroker, ""
	}
	whole := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	part := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
	op := map[string]kmsg.IncrementalAlterConfigOp{"set": 0, "unset": 1, "append": 2, "subtract": 3}[cmd.words[0]]
	for _, o := range cmd.configs() {
		whole.Configs = append(whole.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: o[0], Value: nullable(o[1])})
		part.Configs = append(part.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: o[0], Op: op, Value: nullable(o[1])})
	}
	if cmd.words[0] == "replace" {
		return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{whole}, ValidateOnly: validate}
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{part}, ValidateOnly: validate}
}

func nullable(s string) *string {
	if s == "null" {
		return nil
	}
	return &s
}
