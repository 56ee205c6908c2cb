package admin

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	// maxPartitionsPerRequest bounds the delta that one request can make.
	maxPartitionsPerRequest = 10_000
	// useDefault stands for a count that a request leaves to the settings.
	useDefault = -1
	// reservedName is Kafka's metadata log, which its tools treat specially.
	reservedName = "__cluster_metadata"
)

// topicPlan is a topic that has passed validation.
type topicPlan struct {
	config             map[string]string
	warnings           []string
	assignments        [][]messages.NodeID
	defaultReplication bool
	pinned             bool
}

func (d handler) createTopics(request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := kmsg.NewPtrCreateTopicsResponse()
	total := 0
	for _, asked := range request.Topics {
		if !coordination.IsInternalTopic(asked.Topic) {
			total += min(d.partitionCount(asked), maxPartitionsPerRequest+1)
		}
	}
	for asked, repeated := range firstOfEach(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = asked.Topic
		var plan topicPlan
		var refused *policy.Refusal
		switch {
		case total > maxPartitionsPerRequest:
			refused = tooManyAtOnce()
		case repeated:
			refused = repeatedTopic()
		default:
			plan, refused = d.planTopic(asked)
		}
		result.ErrorCode, result.ErrorMessage = refused.Fields()
		if refused == nil {
			d.describePlan(&result, plan)
			if !request.ValidateOnly {
				result.TopicID = d.CreateTopic(metadata.Topic{Name: asked.Topic, Config: plan.config, DefaultReplication: plan.defaultReplication})
				d.AddPartitions(result.TopicID, plan.assignments, plan.pinned)
				d.Note(slog.LevelInfo, "created a topic", "topic", asked.Topic, "partitions", len(plan.assignments), "replicas", len(plan.assignments[0]))
				d.noteWarnings(asked.Topic, plan.warnings)
			}
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func tooManyAtOnce() *policy.Refusal {
	return policy.Refuse(kerr.PolicyViolation, "One request may create at most %d partitions.", maxPartitionsPerRequest)
}

func (d handler) partitionCount(asked kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(asked.ReplicaAssignment) > 0:
		return len(asked.ReplicaAssignment)
	case asked.NumPartitions == useDefault:
		return int(d.defaultsFor(asked.Topic).partitions)
	default:
		return int(max(asked.NumPartitions, 0))
	}
}

func (d handler) planTopic(asked kmsg.CreateTopicsRequestTopic) (plan topicPlan, refused *policy.Refusal) {
	refused = d.checkName(asked.Topic)
	if refused != nil {
		return plan, refused
	}
	defaults := d.defaultsFor(asked.Topic)
	plan.config = defaults.config
	for _, c := range asked.Configs {
		if c.Value == nil {
			return plan, policy.Refuse(kerr.InvalidConfig, "The value of %s is null.", c.Name)
		}
		plan.config[c.Name] = *c.Value
	}
	plan.warnings, refused = d.checkTopicConfig(asked.Topic, plan.config)
	if refused != nil {
		return plan, refused
	}
	count := d.partitionCount(asked)
	refused = d.checkPartitionLimit(count)
	if refused != nil && !coordination.IsInternalTopic(asked.Topic) {
		return plan, refused
	}

	factor := int(asked.ReplicationFactor)
	switch {
	case len(asked.ReplicaAssignment) > 0:
		plan.assignments, refused = d.manualAssignments(asked)
		plan.pinned = true
		return plan, refused
	case factor == 0 || factor < useDefault:
		return plan, policy.Refuse(kerr.InvalidReplicationFactor, "The replication factor must be at least 1, or -1 for the default.")
	case count == 0:
		return plan, policy.Refuse(kerr.InvalidPartitions, "The number of partitions must be at least 1, or -1 for the default.")
	case factor == useDefault && defaults.factor == settings.AutoReplication:
		factor, plan.defaultReplication = d.DefaultReplication(), true
	case factor == useDefault:
		factor = int(defaults.factor)
	}
	plan.assignments, refused = d.Place(nil, count, factor)
	return plan, refused
}

func checkNameSyntax(name string) *policy.Refusal {
	switch {
	case name == "" || name == "." || name == "..":
		return policy.Refuse(kerr.InvalidTopicException, "A topic cannot be named '%s'.", name)
	case len(name) > messages.MaxTopicName:
		return policy.Refuse(kerr.InvalidTopicException, "A topic's name has at most %d characters.", messages.MaxTopicName)
	case !messages.LegalTopicName(name):
		return policy.Refuse(kerr.InvalidTopicException, "A topic's name has only ASCII letters, digits, '.', '_' and '-', unlike %q.", name)
	}
	return nil
}

func (d handler) checkName(name string) *policy.Refusal {
	switch refused := checkNameSyntax(name); {
	case refused != nil:
		return refused
	case name == reservedName:
		return policy.Refuse(kerr.InvalidRequest, "The name '%s' is reserved.", name)
	case d.Topic(name) != nil:
		return policy.Refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	key, other := policy.CollisionKey(name), ""
	if t := d.Colliding(key); t != nil {
		other = t.Name
	}
	if coordination.IsInternalTopic(key) && key != name {
		// Otherwise a user's topic could keep an internal one from ever being created.
		other = key
	}
	if other != "" {
		return policy.Refuse(kerr.InvalidTopicException, "Topic '%s' collides with topic '%s': they differ only in '.' and '_'.", name, other)
	}
	return nil
}

func (d handler) checkPartitionLimit(more int) *policy.Refusal {
	if most := int(d.Settings.MaxPartitions); more > most-d.PartitionCount() {
		d.Note(slog.LevelWarn, "reached a limit", loglimit.Key, "cluster.max.partitions")
		return policy.Refuse(kerr.PolicyViolation, "The cluster would have more than %d partitions: raise cluster.max.partitions.", most)
	}
	return nil
}

func (d handler) manualAssignments(asked kmsg.CreateTopicsRequestTopic) ([][]messages.NodeID, *policy.Refusal) {
	if asked.NumPartitions != useDefault || asked.ReplicationFactor != useDefault {
		return nil, policy.Refuse(kerr.InvalidRequest, "With an assignment, the number of partitions and the replication factor must be -1.")
	}
	assignments := make([][]messages.NodeID, len(asked.ReplicaAssignment))
	for _, a := range asked.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assignments) || assignments[a.Partition] != nil {
			return nil, policy.Refuse(kerr.InvalidReplicaAssignment, "The assignment must name each partition from 0 to %d once.", len(assignments)-1)
		}
		if refused := d.CheckNewAssignment(a.Replicas, len(asked.ReplicaAssignment[0].Replicas)); refused != nil {
			return nil, refused
		}
		assignments[a.Partition] = slices.Clone(a.Replicas)
	}
	return assignments, nil
}

func (d handler) describePlan(result *kmsg.CreateTopicsResponseTopic, plan topicPlan) {
	result.NumPartitions, result.ReplicationFactor = int32(len(plan.assignments)), int16(len(plan.assignments[0]))
	for _, entry := range d.Settings.DescribeTopic(plan.config) {
		result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: entry.Name, Value: entry.Value, Source: int8(entry.Source)})
	}
}

// topicDefaults is what a topic gets where its request does not say.
type topicDefaults struct {
	partitions int32
	factor     int16
	config     map[string]string
}

func (d handler) defaultsFor(name string) topicDefaults {
	kind := coordination.KindOf(name)
	if kind == nil {
		return topicDefaults{d.Settings.NumPartitions, d.Settings.DefaultReplicationFactor, map[string]string{}}
	}
	internal, config := kind.TopicDefaults(d.Settings)
	size := "segment.bytes"
	if internal.SegmentBytes < settings.MinSegmentBytes {
		size = "internal.segment.bytes"
	}
	maps.Copy(config, map[string]string{cleanupPolicy: compact, size: strconv.Itoa(int(internal.SegmentBytes))})
	return topicDefaults{internal.Partitions, internal.ReplicationFactor, config}
}
