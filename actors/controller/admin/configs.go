package admin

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

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	cleanupPolicy = "cleanup.policy"
	compact       = "compact"
)

type (
	resource  = kmsg.IncrementalAlterConfigsRequestResource
	operation = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

// alteration is what either form of AlterConfigs asks of one resource.
type alteration struct {
	resource
	// replace drops the values that no operation names.
	replace, validateOnly bool
}

// alterConfigs treats each value as an operation that sets it.
func (d handler) alterConfigs(request *kmsg.AlterConfigsRequest) kmsg.Response {
	resources := make([]resource, len(request.Resources))
	for i, r := range request.Resources {
		resources[i] = resource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		for _, c := range r.Configs {
			resources[i].Configs = append(resources[i].Configs, operation{Name: c.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: c.Value})
		}
	}
	response := kmsg.NewPtrAlterConfigsResponse()
	for _, result := range d.alterAll(resources, alteration{replace: true, validateOnly: request.ValidateOnly}).Resources {
		response.Resources = append(response.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return response
}

func (d handler) incrementalAlterConfigs(request *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	return d.alterAll(request.Resources, alteration{validateOnly: request.ValidateOnly})
}

// alterAll alters each resource in the way that a describes.
func (d handler) alterAll(resources []resource, a alteration) *kmsg.IncrementalAlterConfigsResponse {
	response := kmsg.NewPtrIncrementalAlterConfigsResponse()
	for r, repeated := range firstOfEach(resources, func(r resource) [2]any { return [2]any{r.ResourceType, r.ResourceName} }) {
		a.resource = r
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		result.ErrorCode, result.ErrorMessage = d.alter(a, repeated).Fields()
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (d handler) alter(a alteration, repeated bool) *policy.Refusal {
	if repeated {
		return policy.Refuse(kerr.InvalidRequest, "The request names the resource more than once.")
	}
	for op, repeated := range firstOfEach(a.Configs, func(op operation) string { return op.Name }) {
		switch {
		case repeated:
			return policy.Refuse(kerr.InvalidRequest, "The request names %s more than once.", op.Name)
		case op.Op < kmsg.IncrementalAlterConfigOpSet || op.Op > kmsg.IncrementalAlterConfigOpSubtract:
			return policy.Refuse(kerr.InvalidRequest, "Operation %d on %s is unknown.", op.Op, op.Name)
		case op.Value == nil && op.Op != kmsg.IncrementalAlterConfigOpDelete:
			return policy.Refuse(kerr.InvalidRequest, "The value of %s is null.", op.Name)
		}
	}
	switch a.ResourceType {
	case kmsg.ConfigResourceTypeTopic:
		return d.alterTopic(a)
	case kmsg.ConfigResourceTypeBroker:
		return d.alterBroker(a)
	default:
		return policy.Refuse(kerr.InvalidRequest, "Only topics and brokers have settings.")
	}
}

// applyTo returns the values after the alteration. list returns the current items of a setting, and whether
// the setting is a list.
func (a alteration) applyTo(before map[string]string, list func(name string) ([]string, bool)) (map[string]string, *policy.Refusal) {
	after := map[string]string{}
	if !a.replace {
		maps.Copy(after, before)
	}
	for _, op := range a.Configs {
		switch op.Op {
		case kmsg.IncrementalAlterConfigOpSet:
			after[op.Name] = *op.Value
		case kmsg.IncrementalAlterConfigOpDelete:
			delete(after, op.Name)
		default:
			items, isList := list(op.Name)
			if !isList {
				return nil, policy.Refuse(kerr.InvalidConfig, "%s is not a list, so it can only be set or deleted.", op.Name)
			}
			for item := range firstOfEach(settings.SplitList(*op.Value), func(item string) string { return item }) {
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

func (d handler) alterTopic(a alteration) *policy.Refusal {
	t := d.Topic(a.ResourceName)
	if t == nil {
		return cmp.Or(checkNameSyntax(a.ResourceName), unknownTopic(a.ResourceName))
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
	d.SetTopicConfig(t.ID, config)
	d.noteWarnings(t.Name, warnings)
	return nil
}

func (d handler) checkTopicConfig(topic string, config map[string]string) (warnings []string, refused *policy.Refusal) {
	warnings, err := d.Settings.CheckTopic(config)
	if err != nil {
		return nil, policy.Refuse(kerr.InvalidConfig, "%v", err)
	}
	if coordination.IsInternalTopic(topic) {
		if t := d.Settings.ForTopic(config); t.Delete || !t.Compact {
			return nil, policy.Refuse(kerr.InvalidConfig, "The %s of topic '%s' must be %s: retention would delete live state.", cleanupPolicy, topic, compact)
		}
	}
	return warnings, nil
}

func (d handler) noteWarnings(topic string, warnings []string) {
	for _, warning := range warnings {
		d.Note(slog.LevelWarn, "a topic has a setting with no effect", "topic", topic, "warning", warning)
	}
}

// alterBroker changes one broker's dynamic settings or, under an empty name, the cluster's.
func (d handler) alterBroker(a alteration) *policy.Refusal {
	node := messages.NoNode
	if a.ResourceName != "" {
		id, err := strconv.ParseInt(a.ResourceName, 10, 32)
		node = int32(id)
		if err != nil || d.Broker(node) == nil {
			return policy.Refuse(kerr.InvalidRequest, "No broker is registered as %q.", a.ResourceName)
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
		return policy.Refuse(kerr.InvalidConfig, "%v", err)
	} else if err != nil {
		return policy.Refuse(kerr.InvalidRequest, "%v", err)
	}
	if refused := d.CheckDecommissioning(d.Settings.WithDynamic(cluster, nil).Balancer.Decommissioned); refused != nil {
		return refused
	}
	if !a.validateOnly && !maps.Equal(config, before) {
		d.SetConfig(node, config)
	}
	return nil
}
