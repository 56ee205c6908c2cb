package kafkaapi

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

var _ = register(API{
	Key: kmsg.DescribeConfigs, Max: 4, MaxFrame: smallFrame,
	layout: layout{structs(i8, str, array(str)), i8.since(1), i8.since(3)},
	names: counting(func(q *kmsg.DescribeConfigsRequest, c *nameCounter) {
		for _, resource := range q.Resources {
			c.add(subject{owner: resource.ResourceName, index: int32(resource.ResourceType)})
		}
	}),
	access: perItem(func(g *guard, request *kmsg.DescribeConfigsRequest) {
		refuseItems(g, &request.Resources, func(r *kmsg.DescribeConfigsResponse) *[]kmsg.DescribeConfigsResponseResource { return &r.Resources },
			func(r kmsg.DescribeConfigsRequestResource) messages.Code {
				return g.needConfigs(opDescribeConfigs, r.ResourceType, r.ResourceName)
			})
	}),
	refuse: refusal(func(q *kmsg.DescribeConfigsRequest, r *kmsg.DescribeConfigsResponse, code messages.Code) {
		r.Resources = each(q.Resources, func(in kmsg.DescribeConfigsRequestResource, out *kmsg.DescribeConfigsResponseResource) {
			out.ResourceType, out.ResourceName, out.ErrorCode = in.ResourceType, in.ResourceName, code
		})
	}),
	handle: handler((*exchange).describeConfigs),
})

func (x *exchange) describeConfigs(request *kmsg.DescribeConfigsRequest) {
	view, response := x.view(), Refusal(request, 0).(*kmsg.DescribeConfigsResponse)
	for i, resource := range request.Resources {
		out := &response.Resources[i]
		entries, code, message := describeResource(view, resource.ResourceType, resource.ResourceName)
		out.ErrorCode, out.ErrorMessage = code, nullable(message)
		for _, entry := range entries {
			if len(resource.ConfigNames) > 0 && !slices.Contains(resource.ConfigNames, entry.Name) {
				continue
			}
			if !request.IncludeSynonyms {
				entry.ConfigSynonyms = nil
			}
			if !request.IncludeDocumentation {
				entry.Documentation = nil
			}
			out.Configs = append(out.Configs, entry)
		}
	}
	x.respond(response)
}

func describeResource(view *metadata.View, kind kmsg.ConfigResourceType, name string) ([]settings.Entry, messages.Code, string) {
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		if topic := view.Topic(name); topic != nil {
			return view.Settings.DescribeTopic(topic.Config), 0, ""
		}
		return nil, absentTopicCode(name), ""
	case kind != kmsg.ConfigResourceTypeBroker:
		return nil, kerr.InvalidRequest.Code, "Only topics and brokers have settings here."
	case name == "":
		return view.Settings.DescribeCluster(), 0, ""
	case name == strconv.Itoa(int(view.Self)):
		return view.Settings.Describe(), 0, ""
	default:
		return nil, kerr.InvalidRequest.Code, fmt.Sprintf("This is broker %d. Ask each broker for its own settings.", view.Self)
	}
}

var _ = register(API{
	Key: kmsg.AlterConfigs, Max: 2, MaxFrame: largeFrame,
	layout: layout{structs(i8, str, structs(str, str)), i8},
	access: perItem(func(g *guard, request *kmsg.AlterConfigsRequest) {
		refuseItems(g, &request.Resources, func(r *kmsg.AlterConfigsResponse) *[]kmsg.AlterConfigsResponseResource { return &r.Resources },
			func(r kmsg.AlterConfigsRequestResource) messages.Code {
				return g.needConfigs(opAlterConfigs, r.ResourceType, r.ResourceName)
			})
	}),
	refuse: refusal(func(q *kmsg.AlterConfigsRequest, r *kmsg.AlterConfigsResponse, code messages.Code) {
		r.Resources = each(q.Resources, func(in kmsg.AlterConfigsRequestResource, out *kmsg.AlterConfigsResponseResource) {
			out.ResourceType, out.ResourceName, out.ErrorCode = in.ResourceType, in.ResourceName, code
		})
	}),
	handle: toController,
})

var _ = register(API{
	Key: kmsg.IncrementalAlterConfigs, Max: 1, MaxFrame: largeFrame,
	layout: layout{structs(i8, str, structs(str, i8, str)), i8},
	access: perItem(func(g *guard, request *kmsg.IncrementalAlterConfigsRequest) {
		refuseItems(g, &request.Resources,
			func(r *kmsg.IncrementalAlterConfigsResponse) *[]kmsg.IncrementalAlterConfigsResponseResource {
				return &r.Resources
			},
			func(r kmsg.IncrementalAlterConfigsRequestResource) messages.Code {
				return g.needConfigs(opAlterConfigs, r.ResourceType, r.ResourceName)
			})
	}),
	refuse: refusal(func(q *kmsg.IncrementalAlterConfigsRequest, r *kmsg.IncrementalAlterConfigsResponse, code messages.Code) {
		r.Resources = each(q.Resources, func(in kmsg.IncrementalAlterConfigsRequestResource, out *kmsg.IncrementalAlterConfigsResponseResource) {
			out.ResourceType, out.ResourceName, out.ErrorCode = in.ResourceType, in.ResourceName, code
		})
	}),
	handle: toController,
})

// needConfigs checks a resource's settings. All but a topic's and a group's are the cluster's.
func (g *guard) needConfigs(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) messages.Code {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return g.needTopic(op, name)
	case kmsg.ConfigResourceTypeGroupConfig:
		return g.needGroup(op, name)
	default:
		return g.needCluster(op)
	}
}

var _ = register(API{
	Key: kmsg.ListConfigResources, Max: 1, MaxFrame: smallFrame,
	layout: layout{array(i8).since(1)},
	access: onCluster(opDescribeConfigs),
	refuse: codeAt(func(r *kmsg.ListConfigResourcesResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).listConfigResources),
})

func (x *exchange) listConfigResources(request *kmsg.ListConfigResourcesRequest) {
	kinds := request.ResourceTypes
	if len(kinds) == 0 && request.Version > 0 { // version 0 lists only subscriptions to client metrics
		kinds = []int8{int8(kmsg.ConfigResourceTypeBroker), int8(kmsg.ConfigResourceTypeTopic)}
	}
	view, response := x.view(), request.ResponseKind().(*kmsg.ListConfigResourcesResponse)
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(kinds))) {
		add := func(name string) {
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
		switch kmsg.ConfigResourceType(kind) {
		case kmsg.ConfigResourceTypeTopic:
			for topic := range view.Topics.All() {
				add(topic.Name)
			}
		case kmsg.ConfigResourceTypeBroker:
			for _, node := range x.conn.liveBrokers(view) {
				add(strconv.Itoa(int(node.ID)))
			}
		case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig:
		default:
			x.refuse(request, kerr.UnsupportedVersion.Code)
			return
		}
	}
	x.respond(response)
}
