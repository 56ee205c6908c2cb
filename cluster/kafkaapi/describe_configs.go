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
	"github.com/troupe-mq/troupe/messages/wire"
)

func (x *exchange) describeConfigs(request *kmsg.DescribeConfigsRequest) {
	view, response := x.view(), wire.ErrorResponse(request, 0).(*kmsg.DescribeConfigsResponse)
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
