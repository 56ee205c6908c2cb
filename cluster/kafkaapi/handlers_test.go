package kafkaapi

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

func TestApiVersionsFromTheFutureIsAnsweredInVersionZero(t *testing.T) {
	c := newBench(t, nil).connect()
	request := &kmsg.ApiVersionsRequest{Version: 99}
	c.send(request)
	request.Version = 0
	response := next[*kmsg.ApiVersionsResponse](c)
	same(t, "code", response.ErrorCode, kerr.UnsupportedVersion.Code)
	same(t, "newest version", response.ApiKeys[0].MaxVersion, 5)

	request = &kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: "a", ClientSoftwareVersion: "1", ClusterID: new("cluster"), NodeID: 1}
	same(t, "oldest Produce", ask[*kmsg.ApiVersionsResponse](c, request).ApiKeys[0].MinVersion, 0)
	request.NodeID = 2
	same(t, "meant for another broker", ask[*kmsg.ApiVersionsResponse](c, request).ErrorCode, kerr.RebootstrapRequired.Code)
}

func metadataRequest(version int16, create bool, names ...string) *kmsg.MetadataRequest {
	request := &kmsg.MetadataRequest{Version: version, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return request
}

func TestMetadata(t *testing.T) {
	b := newBench(t, nil)
	b.addTopic("t", nil, 1, messages.NoNode)
	c := b.connect()
	same(t, "topics for an empty list in v0", len(ask[*kmsg.MetadataResponse](c, metadataRequest(0, false)).Topics), 1)
	same(t, "topics for an empty list in v1", len(ask[*kmsg.MetadataResponse](c, metadataRequest(1, false)).Topics), 0)

	response := ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 13})
	same(t, "brokers that are not fenced", len(response.Brokers), 2)
	same(t, "controller", response.ControllerID, 2)
	led, offline := response.Topics[0].Partitions[0], response.Topics[0].Partitions[1]
	same(t, "partition", fmt.Sprint(led.Leader, led.LeaderEpoch, led.Replicas, led.ISR, led.OfflineReplicas), "1 4 [1 2 3] [1 2] [3]")
	same(t, "without a leader", offline.ErrorCode, kerr.LeaderNotAvailable.Code)

	response = ask[*kmsg.MetadataResponse](c, metadataRequest(13, false, "missing", "../x"))
	same(t, "missing", response.Topics[0].ErrorCode, kerr.UnknownTopicOrPartition.Code)
	same(t, "illegal", response.Topics[1].ErrorCode, kerr.InvalidTopicException.Code)
	same(t, "requests to the controller", len(b.admins), 0)
}

func TestTopicsAreCreatedOnFirstUse(t *testing.T) {
	b := newBench(t, nil)
	first, second := b.connect(), b.connect()
	first.send(metadataRequest(3, false, "new"))
	second.send(metadataRequest(13, true, "new"))
	same(t, "requests to the controller", len(b.admins), 1)
	b.addTopic("new", nil, 1)
	b.admins[0].reply(Refusal(b.admins[0].request, 0), 0)
	for _, c := range []*client{first, second} {
		same(t, "partitions", len(next[*kmsg.MetadataResponse](c).Topics[0].Partitions), 1)
	}

	// Without a controller, only the first requests wait.
	first.send(metadataRequest(13, true, "late"))
	b.kit.Advance(creationWait)
	same(t, "code", next[*kmsg.MetadataResponse](first).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition.Code)
	ask[*kmsg.MetadataResponse](first, metadataRequest(13, true, "late"))
	b.admins[1].reply(nil, kerr.RequestTimedOut.Code)
	first.send(metadataRequest(13, true, "late"))
	same(t, "requests to the controller", len(b.admins), 3)
}

func TestFindCoordinatorCreatesTheOffsetsTopic(t *testing.T) {
	b := newBench(t, map[string]string{"auto.create.topics.enable": "false"})
	c := b.connect()
	c.send(&kmsg.FindCoordinatorRequest{Version: 6, CoordinatorKeys: []string{"c", "a", "b"}}) // Java's hashes are 99, 97, 98
	same(t, "topic", b.admins[0].request.(*kmsg.CreateTopicsRequest).Topics[0].Topic, coordination.Groups.Topic)
	b.addTopic(coordination.Groups.Topic, nil, 1, 2, messages.NoNode)
	b.admins[0].reply(Refusal(b.admins[0].request, 0), 0)
	found := next[*kmsg.FindCoordinatorResponse](c).Coordinators
	same(t, "hosts", found[0].Host+" "+found[1].Host, "one two")
	same(t, "without a leader", found[2].ErrorCode, kerr.CoordinatorNotAvailable.Code)
}

func TestGroupRequestsAreSplitAndMerged(t *testing.T) {
	b := newBench(t, nil)
	b.addTopic(coordination.Groups.Topic, nil, 1, 1, 2)
	var calls []string
	for index := range int32(2) {
		b.coordinators[index] = mailboxFunc(func(message any) {
			call := message.(*coordination.Call)
			response := Refusal(call.Request, 0)
			switch request := call.Request.(type) {
			case *kmsg.DescribeGroupsRequest:
				calls = append(calls, fmt.Sprint(index, request.Groups, call.Client))
			case *kmsg.ListGroupsRequest:
				response.(*kmsg.ListGroupsResponse).Groups = make([]kmsg.ListGroupsResponseGroup, 1)
			}
			call.Reply.Send(response)
		})
	}
	c := b.connect()
	groups := ask[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{"a", "b", "c", "d"}}).Groups
	same(t, "calls", fmt.Sprint(calls), "[1 [a d] {tester /10.0.0.1} 0 [c] {tester /10.0.0.1}]")
	same(t, "groups", len(groups), 4)
	for _, group := range groups {
		same(t, "NOT_COORDINATOR for "+group.Group, group.ErrorCode == kerr.NotCoordinator.Code, group.Group == "b")
	}
	same(t, "groups listed", len(ask[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{}).Groups), 2)
	delete(b.coordinators, 1)
	same(t, "a list with a hole", ask[*kmsg.ListGroupsResponse](c, &kmsg.ListGroupsRequest{}).ErrorCode, kerr.CoordinatorLoadInProgress.Code)
}

func TestProducerIDsComeFromBlocks(t *testing.T) {
	b := newBench(t, nil)
	clients := []*client{b.connect(), b.connect(), b.connect()}
	for _, c := range clients {
		c.send(kmsg.NewPtrInitProducerIDRequest())
	}
	same(t, "blocks asked for", len(b.allocations), 1)
	b.allocations[0](1000, 2, 0)
	same(t, "first", next[*kmsg.InitProducerIDResponse](clients[0]).ProducerID, 1000)
	same(t, "second", next[*kmsg.InitProducerIDResponse](clients[1]).ProducerID, 1001)
	b.allocations[1](0, 0, kerr.RequestTimedOut.Code)
	same(t, "third", next[*kmsg.InitProducerIDResponse](clients[2]).ErrorCode, kerr.CoordinatorLoadInProgress.Code)
}

func TestAdminRequestsAreForwarded(t *testing.T) {
	b := newBench(t, nil)
	c := b.connect()
	c.send(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}, TimeoutMillis: 1500})
	same(t, "timeout", b.admins[0].timeout, 1500*time.Millisecond)
	b.admins[0].reply(nil, kerr.RequestTimedOut.Code)
	topic := next[*kmsg.DeleteTopicsResponse](c).Topics[0]
	same(t, "answer", *topic.Topic+" "+messages.CodeName(topic.ErrorCode), "t REQUEST_TIMED_OUT")
}

func TestDescribeTopicPartitionsPages(t *testing.T) {
	b := newBench(t, nil)
	b.addTopic("b", nil, 1, 1)
	b.addTopic("a", nil, 1, 1, 1, 1)
	c, request := b.connect(), &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 2}
	var pages string
	for {
		response := ask[*kmsg.DescribeTopicPartitionsResponse](c, request)
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				pages += fmt.Sprint(*topic.Topic, partition.Partition)
			}
		}
		if response.NextCursor == nil {
			break
		}
		pages += " "
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: response.NextCursor.Topic, Partition: response.NextCursor.Partition}
	}
	same(t, "pages", pages, "a0a1 a2a3 b0b1")
}

func TestDescribeLogDirsListsHostedReplicas(t *testing.T) {
	b := newBench(t, nil)
	b.addTopic("t", nil, 2, 1)
	dir := ask[*kmsg.DescribeLogDirsResponse](b.connect(), &kmsg.DescribeLogDirsRequest{Version: 4}).Dirs[0]
	partitions := dir.Topics[0].Partitions
	same(t, "folder", fmt.Sprint(dir.Dir, dir.TotalBytes, dir.UsableBytes, len(partitions), partitions[0].Partition, partitions[0].Size), "/data1000 400 1 1 123")
}
