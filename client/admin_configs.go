package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Resource is something that has settings.
type Resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// TopicResource is a topic's settings.
func TopicResource(name string) Resource { return Resource{kmsg.ConfigResourceTypeTopic, name} }

// BrokerResource is one broker's settings.
func BrokerResource(id int32) Resource {
	return Resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id))}
}

// ClusterResource is the settings that apply to every broker without its own.
func ClusterResource() Resource { return Resource{kind: kmsg.ConfigResourceTypeBroker} }

func (r Resource) String() string {
	switch {
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return fmt.Sprintf("topic %q", r.name)
	case r.name == "":
		return "the cluster"
	default:
		return "broker " + r.name
	}
}

// Setting is one setting in effect.
type Setting struct {
	// Value is empty if the setting is null or Sensitive.
	Name, Value string
	// Source is Kafka's name for where the value comes from, such as
	// "DYNAMIC_TOPIC_CONFIG" or "DEFAULT_CONFIG".
	Source              string
	ReadOnly, Sensitive bool
}

// askAbout sends a request to the broker that the resource names, or else to any.
func (a *Admin) askAbout(ctx context.Context, r Resource, request kmsg.Request) (kmsg.Response, error) {
	id, err := strconv.ParseInt(r.name, 10, 32)
	if r.kind != kmsg.ConfigResourceTypeBroker || err != nil {
		return a.cluster.Shared().Any(ctx, request)
	}
	m, err := a.describe(ctx, nil)
	if err != nil {
		return nil, err
	}
	if _, ok := m.Brokers[int32(id)]; !ok {
		return nil, cluster.Permanent(fmt.Errorf("%w: it is not among the live ones", ErrUnreachable))
	}
	return a.askBroker(ctx, m, int32(id), request)
}

// Configs returns a resource's settings, in order of name.
func (a *Admin) Configs(ctx context.Context, resource Resource) (settings []Setting, err error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: resource.kind, ResourceName: resource.name}}
	err = a.retry(ctx, fmt.Sprintf("reading the settings of %v", resource), func(ctx context.Context) error {
		answer, err := a.askAbout(ctx, resource, request)
		if err != nil {
			return err
		}
		return checkOnly(answer.(*kmsg.DescribeConfigsResponse).Resources, func(r kmsg.DescribeConfigsResponseResource) error {
			if err := cluster.Err(r.ErrorCode, r.ErrorMessage); err != nil {
				return err
			}
			for _, c := range r.Configs {
				settings = append(settings, Setting{c.Name, cluster.OrEmpty(c.Value), c.Source.String(), c.ReadOnly, c.IsSensitive})
			}
			return nil
		})
	})
	slices.SortFunc(settings, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, err
}

// AlterConfigs sets some of a resource's settings and returns others to their
// defaults, all or none. It leaves the rest as they are.
func (a *Admin) AlterConfigs(ctx context.Context, resource Resource, set map[string]string, reset ...string) error {
	changes := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: resource.kind, ResourceName: resource.name}
	for name, value := range set {
		changes.Configs = append(changes.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	for _, name := range reset {
		changes.Configs = append(changes.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = append(request.Resources, changes)
	return a.retry(ctx, fmt.Sprintf("changing the settings of %v", resource), func(ctx context.Context) error {
		answer, err := a.askAbout(ctx, resource, request)
		if err != nil {
			return err
		}
		return checkOnly(answer.(*kmsg.IncrementalAlterConfigsResponse).Resources, func(r kmsg.IncrementalAlterConfigsResponseResource) error {
			return cluster.Err(r.ErrorCode, r.ErrorMessage)
		})
	})
}
