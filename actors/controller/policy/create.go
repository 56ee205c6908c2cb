package policy

import (
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	// maxNameLength leaves room in a file name for the partition's suffix.
	maxNameLength = 249
	// maxPartitionsPerRequest bounds the delta that one request can make.
	maxPartitionsPerRequest = 10_000
	// useDefault stands for a count that a request leaves to the settings.
	useDefault = -1
	// reservedName is Kafka's metadata log, which its tools treat specially.
	reservedName = "__cluster_metadata"
)

// blueprint is a topic that has been found fit to create.
type blueprint struct {
	config      map[string]string
	warnings    []string
	assignments []nodes
	grows       bool
	pinned      bool
}

func (d *Draft) createTopics(request *kmsg.CreateTopicsRequest) kmsg.Response {
	response := kmsg.NewPtrCreateTopicsResponse()
	total := 0
	for _, asked := range request.Topics {
		if !coordination.IsInternalTopic(asked.Topic) {
			total += min(d.partitionCount(asked), maxPartitionsPerRequest+1)
		}
	}
	for asked, repeated := range once(request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = asked.Topic
		var plan blueprint
		var refused *refusal
		switch {
		case total > maxPartitionsPerRequest:
			refused = tooManyAtOnce()
		case repeated:
			refused = refuse(kerr.InvalidRequest, "The request names the topic more than once.")
		default:
			plan, refused = d.planTopic(asked)
		}
		result.ErrorCode, result.ErrorMessage = refused.fields()
		if refused == nil {
			d.describePlan(&result, plan)
			if !request.ValidateOnly {
				result.TopicID = d.createTopic(asked.Topic, plan)
			}
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

func tooManyAtOnce() *refusal {
	return refuse(kerr.PolicyViolation, "One request may create at most %d partitions.", maxPartitionsPerRequest)
}

func (d *Draft) partitionCount(asked kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(asked.ReplicaAssignment) > 0:
		return len(asked.ReplicaAssignment)
	case asked.NumPartitions == useDefault:
		return int(d.defaultsFor(asked.Topic).partitions)
	default:
		return int(max(asked.NumPartitions, 0))
	}
}

func (d *Draft) planTopic(asked kmsg.CreateTopicsRequestTopic) (plan blueprint, refused *refusal) {
	refused = d.checkName(asked.Topic)
	if refused != nil {
		return plan, refused
	}
	defaults := d.defaultsFor(asked.Topic)
	plan.config = defaults.config
	for _, c := range asked.Configs {
		if c.Value == nil {
			return plan, refuse(kerr.InvalidConfig, "The value of %s is null.", c.Name)
		}
		plan.config[c.Name] = *c.Value
	}
	plan.warnings, refused = d.checkTopicConfig(asked.Topic, plan.config)
	if refused != nil {
		return plan, refused
	}
	count := d.partitionCount(asked)
	refused = d.checkRoom(count)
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
		return plan, refuse(kerr.InvalidReplicationFactor, "The replication factor must be at least 1, or -1 for the default.")
	case count == 0:
		return plan, refuse(kerr.InvalidPartitions, "The number of partitions must be at least 1, or -1 for the default.")
	case factor == useDefault && defaults.factor == settings.AutoReplication:
		factor, plan.grows = d.defaultReplication(), true
	case factor == useDefault:
		factor = int(defaults.factor)
	}
	plan.assignments, refused = d.placeMore(nil, count, factor)
	return plan, refused
}

// checkSpelling also keeps a name from reaching outside the data folder.
func checkSpelling(name string) *refusal {
	illegal := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-'
	}
	switch {
	case name == "" || name == "." || name == "..":
		return refuse(kerr.InvalidTopicException, "A topic cannot be named '%s'.", name)
	case len(name) > maxNameLength:
		return refuse(kerr.InvalidTopicException, "A topic's name has at most %d characters.", maxNameLength)
	case strings.ContainsFunc(name, illegal):
		return refuse(kerr.InvalidTopicException, "A topic's name has only ASCII letters, digits, '.', '_' and '-', unlike %q.", name)
	}
	return nil
}

func (d *Draft) checkName(name string) *refusal {
	switch refused := checkSpelling(name); {
	case refused != nil:
		return refused
	case name == reservedName:
		return refuse(kerr.InvalidRequest, "The name '%s' is reserved.", name)
	case d.Topic(name) != nil:
		return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	key, other := CollisionKey(name), ""
	if t := d.Colliding(key); t != nil {
		other = t.Name
	}
	if coordination.IsInternalTopic(key) && key != name {
		// Otherwise a user's topic could keep an internal one from ever being created.
		other = key
	}
	if other != "" {
		return refuse(kerr.InvalidTopicException, "Topic '%s' collides with topic '%s': they differ only in '.' and '_'.", name, other)
	}
	return nil
}

func (d *Draft) checkRoom(more int) *refusal {
	if most := int(d.Settings.MaxPartitions); more > most-d.totals.partitions {
		d.note(slog.LevelWarn, "reached a limit", loglimit.Key, "cluster.max.partitions")
		return refuse(kerr.PolicyViolation, "The cluster would have more than %d partitions: raise cluster.max.partitions.", most)
	}
	return nil
}

func (d *Draft) manualAssignments(asked kmsg.CreateTopicsRequestTopic) ([]nodes, *refusal) {
	if asked.NumPartitions != useDefault || asked.ReplicationFactor != useDefault {
		return nil, refuse(kerr.InvalidRequest, "With an assignment, the number of partitions and the replication factor must be -1.")
	}
	assignments := make([]nodes, len(asked.ReplicaAssignment))
	for _, a := range asked.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assignments) || assignments[a.Partition] != nil {
			return nil, refuse(kerr.InvalidReplicaAssignment, "The assignment must name each partition from 0 to %d once.", len(assignments)-1)
		}
		if refused := d.checkNewAssignment(a.Replicas, len(asked.ReplicaAssignment[0].Replicas)); refused != nil {
			return nil, refused
		}
		assignments[a.Partition] = slices.Clone(a.Replicas)
	}
	return assignments, nil
}

func (d *Draft) checkNewAssignment(assignment nodes, factor int) *refusal {
	switch refused := d.checkAssignment(assignment); {
	case refused != nil:
		return refused
	case len(assignment) != factor:
		return refuse(kerr.InvalidReplicaAssignment, "The assignment %v has %d replicas, but other partitions have %d.", assignment, len(assignment), factor)
	case !slices.ContainsFunc(assignment, d.active):
		return refuse(kerr.InvalidReplicaAssignment, "None of the brokers %v is running.", assignment)
	}
	return d.checkCommissioned(assignment)
}

func (d *Draft) placeMore(existing []*metadata.Partition, count, factor int) ([]nodes, *refusal) {
	switch {
	case factor > d.commissioned():
		return nil, refuse(kerr.InvalidReplicationFactor, "A replication factor of %d needs as many brokers, but the cluster has %d.", factor, d.commissioned())
	case len(d.receivers()) == 0:
		return nil, refuse(kerr.InvalidReplicationFactor, "Every broker is fenced, stopping or decommissioned.")
	}
	return d.refine(existing, d.placer(existing).place(count, factor)), nil
}

func (d *Draft) describePlan(result *kmsg.CreateTopicsResponseTopic, plan blueprint) {
	result.NumPartitions, result.ReplicationFactor = int32(len(plan.assignments)), int16(len(plan.assignments[0]))
	for _, entry := range d.Settings.DescribeTopic(plan.config) {
		c := kmsg.NewCreateTopicsResponseTopicConfig()
		c.Name, c.Value, c.Source = entry.Name, entry.Value, int8(entry.Source)
		result.Configs = append(result.Configs, c)
	}
}

func (d *Draft) createTopic(name string, plan blueprint) messages.UUID {
	id := messages.NewUUID(d.policy.random)
	d.Topics = d.Topics.With(&metadata.Topic{ID: id, Name: name, Config: plan.config, DefaultReplication: plan.grows})
	d.created[CollisionKey(name)] = name
	d.addPartitions(id, plan.assignments, plan.pinned)
	d.note(slog.LevelInfo, "created a topic", "topic", name, "partitions", len(plan.assignments), "replicas", len(plan.assignments[0]))
	d.noteWarnings(name, plan.warnings)
	return id
}

func (d *Draft) addPartitions(id messages.UUID, assignments []nodes, pinned bool) {
	t := d.edit(id)
	for _, replicas := range assignments {
		d.totals.add(replicas, 1)
		isr := filter(replicas, d.active)
		r := revision{id: messages.PartitionID{Topic: id}}
		r.Partition = metadata.Partition{Replicas: replicas, ISR: isr, Leader: isr[0], MinISR: d.minISR(id, len(replicas)), Pinned: pinned}
		d.favourSoundDisks(&r)
		if len(r.ISR) < int(r.MinISR) {
			// Nothing commits below the minimum, so the others hold every committed record too.
			r.Eligible = without(replicas, r.ISR...)
		}
		t.Partitions = append(t.Partitions, new(r.Partition))
	}
}

// topicDefaults is what a topic gets where its request does not say.
type topicDefaults struct {
	partitions int32
	factor     int16
	config     map[string]string
}

func (d *Draft) defaultsFor(name string) topicDefaults {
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
