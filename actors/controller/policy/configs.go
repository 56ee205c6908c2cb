package policy

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	cleanupPolicy = "cleanup.policy"
	compact       = "compact"
)

type operation = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alteration is what either form of AlterConfigs asks of one resource.
type alteration struct {
	resource
	operations []operation
	// replace drops the values that no operation names.
	replace, validateOnly bool
}

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func resourceOf(a alteration) resource { return a.resource }

func (d *Draft) alterConfigs(request *kmsg.AlterConfigsRequest) kmsg.Response {
	var alterations []alteration
	for _, r := range request.Resources {
		a := alteration{resource: resource{r.ResourceType, r.ResourceName}, replace: true, validateOnly: request.ValidateOnly}
		for _, c := range r.Configs {
			a.operations = append(a.operations, operation{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
		alterations = append(alterations, a)
	}
	response := kmsg.NewPtrAlterConfigsResponse()
	for a, repeated := range once(alterations, resourceOf) {
		result := kmsg.NewAlterConfigsResponseResource()
		result.ResourceType, result.ResourceName = a.kind, a.name
		result.ErrorCode, result.ErrorMessage = d.alter(a, repeated).fields()
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (d *Draft) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	var alterations []alteration
	for _, r := range request.Resources {
		alterations = append(alterations, alteration{resource: resource{r.ResourceType, r.ResourceName}, operations: r.Configs, validateOnly: request.ValidateOnly})
	}
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for a, repeated := range once(alterations, resourceOf) {
		result := kmsg.NewIncrementalAlterConfigsResponseResource()
		result.ResourceType, result.ResourceName = a.kind, a.name
		result.ErrorCode, result.ErrorMessage = d.alter(a, repeated).fields()
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (d *Draft) alter(a alteration, repeated bool) *refusal {
	if repeated {
		return refuse(kerr.InvalidRequest, "The request names the resource more than once.")
	}
	for op, repeated := range once(a.operations, func(op operation) string { return op.Name }) {
		switch {
		case repeated:
			return refuse(kerr.InvalidRequest, "The request names %s more than once.", op.Name)
		case op.Op < kmsg.IncrementalAlterConfigOpSet || op.Op > kmsg.IncrementalAlterConfigOpSubtract:
			return refuse(kerr.InvalidRequest, "Operation %d on %s is unknown.", op.Op, op.Name)
		case op.Value == nil && op.Op != kmsg.IncrementalAlterConfigOpDelete:
			return refuse(kerr.InvalidRequest, "The value of %s is null.", op.Name)
		}
	}
	switch a.kind {
	case kmsg.ConfigResourceTypeTopic:
		return d.alterTopic(a)
	case kmsg.ConfigResourceTypeBroker:
		return d.alterBroker(a)
	default:
		return refuse(kerr.InvalidRequest, "Only topics and brokers have settings.")
	}
}

// applyTo gives the values after the alteration. list gives the items in force of a list key.
func (a alteration) applyTo(before map[string]string, list func(name string) ([]string, bool)) (map[string]string, *refusal) {
	after := map[string]string{}
	if !a.replace {
		maps.Copy(after, before)
	}
	for _, op := range a.operations {
		switch op.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			after[op.Name] = *op.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(after, op.Name)
		default:
			items, isList := list(op.Name)
			if !isList {
				return nil, refuse(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted.", op.Name)
			}
			for item := range once(settings.SplitList(*op.Value), func(item string) string { return item }) {
				if op.Op == kmsg.IncrementalAlterConfigOpSubtract {
					items = slices.DeleteFunc(items, func(had string) bool { return had == item })
				} else if len(items) <= maxListItems && !slices.Contains(items, item) {
					items = append(items, item)
				}
			}
			after[op.Name] = strings.Join(items, ",")
		}
	}
	return after, nil
}

// maxListItems stops an append once its result is certain to be refused as too long.
const maxListItems = 1024

func (d *Draft) alterTopic(a alteration) *refusal {
	t := d.Topic(a.name)
	if t == nil {
		return cmp.Or(checkSpelling(a.name), unknownTopic(a.name))
	}
	config, refused := a.applyTo(t.Config, func(name string) ([]string, bool) { return d.Settings.TopicList(t.Config, name) })
	if refused != nil {
		return refused
	}
	if _, set := config[cleanupPolicy]; !set && coordination.IsInternalTopic(t.Name) {
		config[cleanupPolicy] = compact
	}
	warnings, refused := d.checkTopicConfig(t.Name, config)
	if refused != nil || a.validateOnly || maps.Equal(config, t.Config) {
		return refused
	}
	d.edit(t.ID).Config = config
	delete(d.resolved, t.ID)
	for index := range partitions(t) {
		d.update(messages.PartitionID{Topic: t.ID, Index: index}, nil)
	}
	d.note(slog.LevelInfo, "changed a topic's settings", "topic", t.Name, "settings", config)
	d.noteWarnings(t.Name, warnings)
	return nil
}

func (d *Draft) checkTopicConfig(topic string, config map[string]string) (warnings []string, refused *refusal) {
	warnings, err := d.Settings.CheckTopic(config)
	if err != nil {
		return nil, refuse(kerr.InvalidConfig, "%v", err)
	}
	if coordination.IsInternalTopic(topic) {
		if t := d.Settings.ForTopic(config); t.Delete || !t.Compact {
			return nil, refuse(kerr.InvalidConfig, "The %s of topic '%s' must be %s: retention would delete live state.", cleanupPolicy, topic, compact)
		}
	}
	return warnings, nil
}

func (d *Draft) noteWarnings(topic string, warnings []string) {
	for _, warning := range warnings {
		d.note(slog.LevelWarn, "a topic has a setting with no effect", "topic", topic, "warning", warning)
	}
}

// alterBroker changes one broker's dynamic settings or, under an empty name, the cluster's.
func (d *Draft) alterBroker(a alteration) *refusal {
	node := messages.NoNode
	if a.name != "" {
		id, err := strconv.ParseInt(a.name, 10, 32)
		node = int32(id)
		if err != nil || d.Broker(node) == nil {
			return refuse(kerr.InvalidRequest, "No broker is registered as %q.", a.name)
		}
	}
	cluster, before := d.Configs[messages.NoNode], d.Configs[node]
	config, refused := a.applyTo(before, d.Settings.WithDynamic(cluster, before).List)
	if refused != nil {
		return refused
	}
	own := config
	if node == messages.NoNode {
		cluster, own = config, nil
	}
	if err := d.Settings.CheckDynamic(cluster, own); errors.Is(err, settings.ErrClusterWide) {
		return refuse(kerr.InvalidConfig, "%v", err)
	} else if err != nil {
		return refuse(kerr.InvalidRequest, "%v", err)
	}
	if refused := d.checkDecommissioning(d.Settings.WithDynamic(cluster, nil).Balancer.Decommissioned); refused != nil {
		return refused
	}
	if a.validateOnly || maps.Equal(config, before) {
		return nil
	}
	d.Configs = d.ConfigsWith(node, config)
	if node != messages.NoNode {
		d.note(slog.LevelInfo, "changed a broker's settings", "broker", node, "settings", config)
		return nil
	}
	d.Settings = d.Settings.WithDynamic(config, nil)
	clear(d.resolved)
	for id := range d.allPartitions() {
		d.update(id, nil)
	}
	d.growTopics() // A broker may have ceased to be decommissioned.
	d.note(slog.LevelInfo, "changed the cluster's settings", "settings", config)
	return nil
}
