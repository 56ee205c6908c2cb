//go:build integration

package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersions(s *session) {
	request := func(version int16, software string) *kmsg.ApiVersionsRequest {
		return &kmsg.ApiVersionsRequest{Version: version, ClientSoftwareName: software, ClientSoftwareVersion: "1.0", NodeID: -1}
	}
	for v := range versions(kmsg.ApiVersions) {
		s.ask("supported", request(v, "test"))
		s.ask("a bad software name", request(v, "-no good"))
	}
	s.ask("from the future", request(99, "test"))
	cluster := s.post(metadataRequest(12, false))().(*kmsg.MetadataResponse).ClusterID
	for _, c := range []struct {
		label   string
		cluster *string
		node    int32
	}{{"the right broker", cluster, 1}, {"another node", cluster, 2}, {"another cluster", new("other"), 1}, {"no node", cluster, -1}, {"no cluster", nil, 1}} {
		r := request(5, "test")
		r.ClusterID, r.NodeID = c.cluster, c.node
		s.ask(c.label, r)
	}
	s.ask("an unknown version", &kmsg.MetadataRequest{Version: 99})
	s.ask("a controller's API", kmsg.NewPtrVoteRequest())
}

func newTopic(name string, partitions int32, replicas int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for i := 0; i < len(settings); i += 2 {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: settings[i], Value: &settings[i+1]})
	}
	return topic
}

func assigned(name string, replicas ...[]int32) kmsg.CreateTopicsRequestTopic {
	topic := newTopic(name, -1, -1)
	for i, nodes := range replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: nodes})
	}
	return topic
}

func createTopics(s *session) {
	s.createTopic("has.dot", 1)
	for v := range versions(kmsg.CreateTopics) {
		create := func(label string, validate bool, topics ...kmsg.CreateTopicsRequestTopic) {
			s.ask(label, &kmsg.CreateTopicsRequest{Version: v, TimeoutMillis: 30_000, ValidateOnly: validate, Topics: topics})
		}
		create("good", false,
			newTopic(name("plain", v), 2, 1, "cleanup.policy", "compact,delete", "retention.ms", "-1"),
			newTopic(name("defaults", v), -1, -1), assigned(name("assigned", v), []int32{1}, []int32{1}))
		counted, gap, null := assigned("counted", []int32{1}), assigned("gap", []int32{1}), newTopic("null", 1, 1, "retention.ms", "")
		counted.NumPartitions, gap.ReplicaAssignment[0].Partition, null.Configs[0].Value = 1, 1, nil
		create("bad", false,
			newTopic(name("plain", v), 1, 1), newTopic("has_dot", 1, 1), newTopic("twice", 1, 1), newTopic("twice", 1, 1),
			newTopic("", 1, 1), newTopic("..", 1, 1), newTopic("a/b", 1, 1), newTopic(strings.Repeat("x", 250), 1, 1), newTopic("__cluster_metadata", 1, 1),
			newTopic("no-partitions", 0, 1), newTopic("no-replicas", 1, 0), newTopic("too-many-replicas", 1, 2),
			newTopic("unknown-key", 1, 1, "no.such", "1"), newTopic("bad-number", 1, 1, "retention.ms", "soon"),
			newTopic("bad-choice", 1, 1, "cleanup.policy", "shred"), newTopic("too-small", 1, 1, "segment.bytes", "10"),
			assigned("unknown-broker", []int32{7}), assigned("repeated-broker", []int32{1, 1}), assigned("nobody", []int32{}), counted, gap, null)
		create("nothing", false)
		if v >= 1 {
			create("only validated", true, newTopic("validated", 1, 1), newTopic("a b", 1, 1))
		}
	}
	s.awaitTopic(name("assigned", 7), 2)
	s.ask("what was made", metadataRequest(12, false, name("plain", 0), name("defaults", 7), name("assigned", 7), "validated"))
}

func deleteTopics(s *session) {
	for v := range versions(kmsg.DeleteTopics) {
		remove := func(label string, names ...string) {
			request := &kmsg.DeleteTopicsRequest{Version: v, TimeoutMillis: 30_000, TopicNames: names}
			for _, name := range names {
				request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
			}
			s.ask(label, request)
		}
		doomed := s.createTopic(name("doomed", v), 1)
		remove("named twice", doomed.name, doomed.name)
		remove("one of each", doomed.name, missing.name, "a b")
		remove("again", doomed.name)
	}
	first, second := s.createTopic("by-id", 1), s.createTopic("by-both", 1)
	byID := func(label string, topics ...kmsg.DeleteTopicsRequestTopic) {
		s.ask(label, &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 30_000, Topics: topics})
	}
	byID("name and ID", kmsg.DeleteTopicsRequestTopic{Topic: &second.name, TopicID: second.id}, kmsg.DeleteTopicsRequestTopic{})
	byID("by ID", kmsg.DeleteTopicsRequestTopic{TopicID: first.id}, kmsg.DeleteTopicsRequestTopic{TopicID: missing.id})
	until(s.connection, metadataRequest(12, false, first.name), func(r *kmsg.MetadataResponse) bool { return r.Topics[0].ErrorCode != 0 })
	s.ask("the deleted ID", fetchRequest(17, first, 0))
	s.createTopic(first.name, 1)
	s.ask("made again, with a new ID", metadataRequest(12, false, first.name))
}

func createPartitions(s *session) {
	for v := range versions(kmsg.CreatePartitions) {
		grown := s.createTopic(name("grown", v), 2)
		grow := func(label string, validate bool, topics ...kmsg.CreatePartitionsRequestTopic) {
			s.ask(label, &kmsg.CreatePartitionsRequest{Version: v, TimeoutMillis: 30_000, ValidateOnly: validate, Topics: topics})
		}
		to := func(count int32, replicas ...[]int32) kmsg.CreatePartitionsRequestTopic {
			topic := kmsg.CreatePartitionsRequestTopic{Topic: grown.name, Count: count}
			for _, nodes := range replicas {
				topic.Assignment = append(topic.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: nodes})
			}
			return topic
		}
		grow("fewer", false, to(1), kmsg.CreatePartitionsRequestTopic{Topic: missing.name, Count: 3})
		grow("the same", false, to(2))
		grow("twice", false, to(3), to(3))
		grow("too few assignments", false, to(4, []int32{1}))
		grow("an unknown broker", false, to(3, []int32{7}))
		grow("only validated", true, to(9))
		grow("more", false, to(3))
		grow("more, assigned", false, to(4, []int32{1}))
		s.awaitTopic(grown.name, 4)
	}
}

func metadataRequest(version int16, create bool, names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func metadata(s *session) {
	known := s.createTopic("described", 2)
	for v := range versions(kmsg.Metadata) {
		s.ask("an empty list", metadataRequest(v, false))
		request := metadataRequest(v, false, known.name, known.name, "a b", "")
		request.IncludeClusterAuthorizedOperations, request.IncludeTopicAuthorizedOperations = true, true
		s.ask("named", request)
		if v >= 1 {
			s.ask("all", &kmsg.MetadataRequest{Version: v})
		}
		if v >= 4 {
			s.ask("missing", metadataRequest(v, false, missing.name))
		}
		if v >= 10 {
			s.ask("by ID", &kmsg.MetadataRequest{Version: v, Topics: []kmsg.MetadataRequestTopic{{TopicID: known.id}, {TopicID: missing.id}}})
		}
		auto := metadataRequest(v, true, name("auto", v))
		s.ask("first use", auto)
		s.awaitTopic(name("auto", v), 1)
		s.ask("second use", auto)
	}
}

func describeTopicPartitions(s *session) {
	s.createTopic("page-a", 3)
	s.createTopic("page-b", 2)
	describe := func(label string, limit int32, cursor *kmsg.DescribeTopicPartitionsRequestCursor, names ...string) {
		request := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit, Cursor: cursor}
		for _, name := range names {
			request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		}
		s.ask(label, request)
	}
	at := func(topic string, partition int32) *kmsg.DescribeTopicPartitionsRequestCursor {
		return &kmsg.DescribeTopicPartitionsRequestCursor{Topic: topic, Partition: partition}
	}
	describe("named", 100, nil, "page-b", "page-a", missing.name, "a b")
	describe("a page that ends in a topic", 2, nil, "page-a", "page-b")
	describe("a page that ends with a topic", 3, nil, "page-a", "page-b")
	describe("the next page", 2, at("page-a", 2), "page-a", "page-b")
	describe("past the end", 2, at("page-b", 7), "page-a", "page-b")
	describe("all from a cursor", 4, at("page-a", 1))
	describe("no room", 0, nil, "page-a")
	describe("a cursor outside the list", 2, at("page-b", 0), "page-a")
	describe("a negative cursor", 2, at("page-a", -1), "page-a")
}

func describeCluster(s *session) {
	for v := range versions(kmsg.DescribeCluster) {
		s.ask("brokers", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 1})
		s.ask("in full", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
		s.ask("controllers", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 2})
		s.ask("an unknown type", &kmsg.DescribeClusterRequest{Version: v, EndpointType: 9})
	}
}

func reassignRequest(version int16, topic string, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	return &kmsg.AlterPartitionAssignmentsRequest{
		Version: version, TimeoutMillis: 30_000, AllowReplicationFactorChange: true,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}}},
	}
}

func leadershipAdmin(s *session) {
	led := s.createTopic("led", 1)
	for v := range versions(kmsg.ElectLeaders) {
		for kind := range int8(2) {
			s.ask("named", &kmsg.ElectLeadersRequest{Version: v, ElectionType: kind, TimeoutMillis: 30_000, Topics: []kmsg.ElectLeadersRequestTopic{
				{Topic: led.name, Partitions: []int32{0, 5}}, {Topic: missing.name, Partitions: []int32{0}},
			}})
			s.ask("all", &kmsg.ElectLeadersRequest{Version: v, ElectionType: kind, TimeoutMillis: 30_000})
		}
	}
	for v := range versions(kmsg.AlterPartitionAssignments) {
		s.ask("no change", reassignRequest(v, led.name, 0, []int32{1}))
		s.ask("nothing to cancel", reassignRequest(v, led.name, 0, nil))
		s.ask("no replicas", reassignRequest(v, led.name, 0, []int32{}))
		s.ask("an unknown broker", reassignRequest(v, led.name, 0, []int32{7}))
		s.ask("a repeated broker", reassignRequest(v, led.name, 0, []int32{1, 1}))
		s.ask("an unknown partition", reassignRequest(v, led.name, 5, []int32{1}))
		s.ask("an unknown topic", reassignRequest(v, missing.name, 0, []int32{1}))
	}
	s.ask("all", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000})
	s.ask("named", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{
		{Topic: led.name, Partitions: []int32{0, 5}}, {Topic: missing.name, Partitions: []int32{0}},
	}})
	s.ask("an unknown broker", &kmsg.UnregisterBrokerRequest{BrokerID: 7})
}
