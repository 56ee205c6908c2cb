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

// askAbout is askAny, except that a request about one broker's settings goes to that broker.
func askAbout[R kmsg.Response](ctx context.Context, a *Admin, verb string, r Resource, request kmsg.Request, check func(R) error) error {
	what := fmt.Sprintf("%s the settings of %v", verb, r)
	id, err := strconv.ParseInt(r.name, 10, 32)
	if r.kind != kmsg.ConfigResourceTypeBroker || err != nil {
		return askAny(ctx, a, what, request, nil, check)
	}
	return a.retry(ctx, what, func(ctx context.Context) error {
		m, err := a.describe(ctx, nil)
		if err != nil {
			return err
		}
		if _, ok := m.Brokers[int32(id)]; !ok {
			return cluster.Permanent(fmt.Errorf("%w: it is not among the live ones", ErrUnreachable))
		}
		return askBroker(ctx, a, m, int32(id), request, check)
	})
}

// Configs returns a resource's settings, in order of name.
func (a *Admin) Configs(ctx context.Context, resource Resource) (settings []Setting, err error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: resource.kind, ResourceName: resource.name}}
	err = askAbout(ctx, a, "reading", resource, request, func(response *kmsg.DescribeConfigsResponse) error {
		return checkOnly(response.Resources, func(r kmsg.DescribeConfigsResponseResource) error {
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
	return askAbout(ctx, a, "changing", resource, request, func(response *kmsg.IncrementalAlterConfigsResponse) error {
		return checkOnly(response.Resources, func(r kmsg.IncrementalAlterConfigsResponseResource) error {
			return cluster.Err(r.ErrorCode, r.ErrorMessage)
		})
	})
}
