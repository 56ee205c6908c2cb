package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

func guardListOffsets(g *guard, request *kmsg.ListOffsetsRequest) messages.Code {
	sift(g, &request.Topics, func(r *kmsg.ListOffsetsResponse) *[]kmsg.ListOffsetsResponseTopic { return &r.Topics },
		func(t kmsg.ListOffsetsRequestTopic) messages.Code { return g.needTopic(opDescribe, t.Topic) })
	return 0
}

func guardLeaderEpochs(g *guard, request *kmsg.OffsetForLeaderEpochRequest) messages.Code {
	if !g.AllowsCluster(opClusterAction) {
		sift(g, &request.Topics, func(r *kmsg.OffsetForLeaderEpochResponse) *[]kmsg.OffsetForLeaderEpochResponseTopic { return &r.Topics },
			func(t kmsg.OffsetForLeaderEpochRequestTopic) messages.Code { return g.needTopic(opDescribe, t.Topic) })
	}
	return 0
}

func guardDeleteRecords(g *guard, request *kmsg.DeleteRecordsRequest) messages.Code {
	sift(g, &request.Topics, func(r *kmsg.DeleteRecordsResponse) *[]kmsg.DeleteRecordsResponseTopic { return &r.Topics },
		func(t kmsg.DeleteRecordsRequestTopic) messages.Code { return g.needTopic(opDelete, t.Topic) })
	return 0
}

func guardDescribeProducers(g *guard, request *kmsg.DescribeProducersRequest) messages.Code {
	sift(g, &request.Topics, func(r *kmsg.DescribeProducersResponse) *[]kmsg.DescribeProducersResponseTopic { return &r.Topics },
		func(t kmsg.DescribeProducersRequestTopic) messages.Code {
			if !legalTopicName(t.Topic) {
				return kerr.InvalidTopicException.Code
			}
			return g.needTopic(opRead, t.Topic)
		})
	return 0
}

func guardCreateTopics(g *guard, request *kmsg.CreateTopicsRequest) messages.Code {
	// The answer holds the new topic's settings, which take a right of their own.
	amend(g, func(r *kmsg.CreateTopicsResponse) {
		for i := range r.Topics {
			if t := &r.Topics[i]; t.ErrorCode == 0 && !g.Allows(opDescribeConfigs, kmsg.ACLResourceTypeTopic, t.Topic) {
				t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = kerr.TopicAuthorizationFailed.Code, nil, -1, -1
			}
		}
	})
	sift(g, &request.Topics, func(r *kmsg.CreateTopicsResponse) *[]kmsg.CreateTopicsResponseTopic { return &r.Topics },
		func(t kmsg.CreateTopicsRequestTopic) messages.Code { return g.needCreate(t.Topic) })
	return 0
}

func guardDeleteTopics(g *guard, request *kmsg.DeleteTopicsRequest) messages.Code {
	if g.AllowsCluster(opDelete) {
		return 0
	}
	byName := func(name string) messages.Code {
		if code := g.needTopic(opDescribe, name); code != 0 {
			return code
		}
		if g.view.Topic(name) == nil && !g.Allows(opDelete, kmsg.ACLResourceTypeTopic, name) {
			return kerr.UnknownTopicOrPartition.Code
		}
		return g.needTopic(opDelete, name)
	}
	results := func(r *kmsg.DeleteTopicsResponse) *[]kmsg.DeleteTopicsResponseTopic { return &r.Topics }
	sift(g, &request.TopicNames, results, byName)
	sift(g, &request.Topics, results, func(t kmsg.DeleteTopicsRequestTopic) messages.Code {
		switch id := messages.UUID(t.TopicID); {
		case id.IsZero() == (t.Topic == nil):
			return kerr.InvalidRequest.Code
		case id.IsZero():
			return byName(*t.Topic)
		default:
			return g.needTopicID(opDelete, id)
		}
	})
	amend(g, func(r *kmsg.DeleteTopicsResponse) {
		for i := range r.Topics {
			t := &r.Topics[i]
			if topic := g.view.TopicByID(t.TopicID); t.ErrorCode == kerr.TopicAuthorizationFailed.Code && topic != nil && g.sees(topic.Name) {
				t.Topic = &topic.Name
			}
		}
	})
	return 0
}

func guardCreatePartitions(g *guard, request *kmsg.CreatePartitionsRequest) messages.Code {
	sift(g, &request.Topics, func(r *kmsg.CreatePartitionsResponse) *[]kmsg.CreatePartitionsResponseTopic { return &r.Topics },
		func(t kmsg.CreatePartitionsRequestTopic) messages.Code { return g.needTopic(opAlter, t.Topic) })
	return 0
}

// needConfigs judges a resource's settings. All but a topic's and a group's are the cluster's.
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

func guardDescribeConfigs(g *guard, request *kmsg.DescribeConfigsRequest) messages.Code {
	sift(g, &request.Resources, func(r *kmsg.DescribeConfigsResponse) *[]kmsg.DescribeConfigsResponseResource { return &r.Resources },
		func(r kmsg.DescribeConfigsRequestResource) messages.Code {
			return g.needConfigs(opDescribeConfigs, r.ResourceType, r.ResourceName)
		})
	return 0
}

func guardAlterConfigs(g *guard, request *kmsg.AlterConfigsRequest) messages.Code {
	sift(g, &request.Resources, func(r *kmsg.AlterConfigsResponse) *[]kmsg.AlterConfigsResponseResource { return &r.Resources },
		func(r kmsg.AlterConfigsRequestResource) messages.Code {
			return g.needConfigs(opAlterConfigs, r.ResourceType, r.ResourceName)
		})
	return 0
}

func guardIncrementalAlterConfigs(g *guard, request *kmsg.IncrementalAlterConfigsRequest) messages.Code {
	sift(g, &request.Resources,
		func(r *kmsg.IncrementalAlterConfigsResponse) *[]kmsg.IncrementalAlterConfigsResponseResource {
			return &r.Resources
		},
		func(r kmsg.IncrementalAlterConfigsRequestResource) messages.Code {
			return g.needConfigs(opAlterConfigs, r.ResourceType, r.ResourceName)
		})
	return 0
}
