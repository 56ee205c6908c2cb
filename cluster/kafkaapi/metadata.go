package kafkaapi

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

var _ = register(API{
	Key: kmsg.Metadata, Max: 13, MaxFrame: largeFrame,
	layout: layout{structs(uuid.since(10), str), i8.since(4), i8.since(8).until(10), i8.since(8)},
	access: inHandler,
	refuse: refusal(func(q *kmsg.MetadataRequest, r *kmsg.MetadataResponse, code messages.Code) {
		r.ErrorCode = code
		r.Topics = each(q.Topics, func(in kmsg.MetadataRequestTopic, out *kmsg.MetadataResponseTopic) {
			out.Topic, out.TopicID, out.ErrorCode = in.Topic, in.TopicID, code
		})
	}),
	handle: handler((*exchange).metadata),
})

const (
	metadataAutoCreateFlag = 4  // before it, a request always allows creation
	metadataListenerErrors = 6  // the first version whose clients know LISTENER_NOT_FOUND
	metadataByID           = 12 // the first that may name a topic by ID
)

func (x *exchange) metadata(request *kmsg.MetadataRequest) {
	var (
		names, missing []string
		ids            []messages.UUID
		view           = x.view()
		create         = view.Settings.AutoCreateTopics && (request.AllowAutoTopicCreation || request.Version < metadataAutoCreateFlag)
		seen           = make(map[string]bool, len(request.Topics))
		seenIDs        = make(map[messages.UUID]bool)
		caller         = x.conn.caller(view)
		denied         = make(map[string]bool)
	)
	for _, topic := range request.Topics {
		switch id := messages.UUID(topic.TopicID); {
		case request.Version < metadataByID && (topic.Topic == nil || !id.IsZero()), topic.Topic == nil && id.IsZero():
			for i := range request.Topics {
				request.Topics[i].Topic = cmp.Or(request.Topics[i].Topic, new(""))
			}
			x.refuse(request, kerr.InvalidRequest.Code)
			return
		case !id.IsZero():
			if !seenIDs[id] {
				seenIDs[id], ids = true, append(ids, id)
			}
		case !seen[*topic.Topic]:
			name := *topic.Topic
			seen[name], names = true, append(names, name)
			creates := create && view.Topic(name) == nil
			if caller.needTopic(opDescribe, name) != 0 || creates && caller.needCreate(name) != 0 {
				denied[name] = true
			} else if creates && messages.LegalTopicName(name) {
				missing = append(missing, name)
			}
		}
	}
	x.createTopics(missing, func(invalid map[string]bool) {
		x.respond(x.describeMetadata(request, names, ids, denied, invalid))
	})
}

func (x *exchange) describeMetadata(request *kmsg.MetadataRequest, names []string, ids []messages.UUID, denied, invalid map[string]bool) kmsg.Response {
	view := x.view()
	caller := x.conn.caller(view)
	response := request.ResponseKind().(*kmsg.MetadataResponse)
	response.ClusterID, response.ControllerID = &view.ClusterID, x.conn.controllerID(view)
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = caller.clusterOperations()
	}
	for _, node := range x.conn.liveBrokers(view) {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: node.ID, Host: node.Host, Port: node.Port, Rack: nullable(node.Rack)})
	}

	add := func(topic *metadata.Topic, name *string, id messages.UUID, absent messages.Code) {
		out := kmsg.NewMetadataResponseTopic()
		if topic == nil {
			out.Topic, out.TopicID, out.ErrorCode = name, id, absent
		} else {
			out.Topic, out.TopicID = &topic.Name, topic.ID
			out.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
			for i, partition := range topic.Partitions {
				out.Partitions[i] = x.conn.describePartition(view, request.Version, int32(i), partition)
			}
		}
		told := out.Topic != nil && out.ErrorCode != kerr.TopicAuthorizationFailed.Code
		out.IsInternal = told && coordination.IsInternalTopic(*out.Topic)
		if request.IncludeTopicAuthorizedOperations && told {
			out.AuthorizedOperations = caller.Operations(kmsg.ACLResourceTypeTopic, *out.Topic)
		}
		response.Topics = append(response.Topics, out)
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for topic := range view.Topics.All() {
			if caller.mayDescribe(topic.Name) {
				add(topic, nil, messages.UUID{}, 0)
			}
		}
	}
	for _, id := range ids {
		if code := caller.needTopicID(opDescribe, id); code != 0 {
			add(nil, nil, id, code)
		} else {
			add(view.TopicByID(id), nil, id, 0)
		}
	}
	for _, name := range names {
		topic, absent := view.Topic(name), absentTopicCode(name)
		if denied[name] {
			topic, absent = nil, kerr.TopicAuthorizationFailed.Code
		} else if invalid[name] {
			absent = kerr.InvalidTopicException.Code
		}
		add(topic, &name, messages.UUID{}, absent)
	}
	return response
}

func absentTopicCode(name string) messages.Code {
	if !messages.LegalTopicName(name) {
		return kerr.InvalidTopicException.Code
	}
	return kerr.UnknownTopicOrPartition.Code
}

func (c *connection) describePartition(view *metadata.View, version int16, index int32, p *metadata.Partition) kmsg.MetadataResponseTopicPartition {
	out := kmsg.MetadataResponseTopicPartition{
		Partition: index, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
		Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: c.offlineReplicas(view, p),
	}
	if version == 0 && len(out.OfflineReplicas) > 0 {
		// Clients of version 0 fail on a replica that is not among the brokers.
		offline := func(id int32) bool { return slices.Contains(out.OfflineReplicas, id) }
		out.Replicas, out.ISR = slices.DeleteFunc(slices.Clone(p.Replicas), offline), slices.DeleteFunc(slices.Clone(p.ISR), offline)
		out.ErrorCode = kerr.ReplicaNotAvailable.Code
	}
	if _, reachable := c.liveAddress(view, p.Leader); !reachable {
		out.Leader, out.ErrorCode = messages.NoNode, kerr.LeaderNotAvailable.Code
		if leader := view.Broker(p.Leader); leader != nil && !leader.Fenced && version >= metadataListenerErrors {
			out.ErrorCode = kerr.ListenerNotFound.Code
		}
	}
	return out
}

func (c *connection) offlineReplicas(view *metadata.View, p *metadata.Partition) (offline []int32) {
	for _, id := range p.Replicas {
		if _, reachable := c.liveAddress(view, id); !reachable {
			offline = append(offline, id)
		}
	}
	return offline
}

// liveBrokers lists the brokers that clients may use. When all are fenced it names
// this one, since a client that is given none forgets where the cluster is.
func (c *connection) liveBrokers(view *metadata.View) (nodes []wire.Node) {
	for _, broker := range view.Brokers {
		if node, ok := c.address(broker); ok && !broker.Fenced {
			nodes = append(nodes, node)
		}
	}
	if self, ok := c.address(view.Broker(view.Self)); ok && len(nodes) == 0 {
		nodes = append(nodes, self)
	}
	return nodes
}

// controllerID is where admin clients send their changes. Any broker forwards them,
// so this one stands in for a controller that is out of reach.
func (c *connection) controllerID(view *metadata.View) messages.NodeID {
	if _, reachable := c.liveAddress(view, view.Controller); reachable {
		return view.Controller
	}
	if _, reachable := c.liveAddress(view, view.Self); !reachable {
		if nodes := c.liveBrokers(view); len(nodes) > 0 {
			return nodes[0].ID
		}
	}
	return view.Self
}

var _ = register(API{
	Key: kmsg.DescribeTopicPartitions, Max: 0, MaxFrame: largeFrame,
	layout: layout{structs(str), i32, optional(str, i32)},
	access: inHandler,
	refuse: refusal(func(q *kmsg.DescribeTopicPartitionsRequest, r *kmsg.DescribeTopicPartitionsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.DescribeTopicPartitionsRequestTopic, out *kmsg.DescribeTopicPartitionsResponseTopic) {
			out.Topic, out.ErrorCode = &in.Topic, code
		})
	}),
	handle: handler((*exchange).describeTopicPartitions),
})

// describeTopicPartitions is Metadata in pages, in order of name and index.
func (x *exchange) describeTopicPartitions(request *kmsg.DescribeTopicPartitionsRequest) {
	view := x.view()
	caller := x.conn.caller(view)
	var names []string
	for _, topic := range request.Topics {
		names = append(names, topic.Topic)
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	cursor := cmp.Or(request.Cursor, new(kmsg.DescribeTopicPartitionsRequestCursor))
	if cursor.Partition < 0 || request.Cursor != nil && len(names) > 0 && !slices.Contains(names, cursor.Topic) {
		x.refuse(request, kerr.InvalidRequest.Code)
		return
	}
	if len(names) == 0 {
		for topic := range view.Topics.All() {
			if caller.mayDescribe(topic.Name) {
				names = append(names, topic.Name)
			}
		}
	}

	response := request.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	room := int(max(min(request.ResponsePartitionLimit, view.Settings.MaxRequestPartitions), 1))
	first, _ := slices.BinarySearch(names, cursor.Topic)
	for _, name := range names[first:] {
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		out := kmsg.NewDescribeTopicPartitionsResponseTopic()
		out.Topic, out.ErrorCode = &name, caller.needTopic(opDescribe, name)
		if out.ErrorCode != 0 {
			response.Topics = append(response.Topics, out)
			continue
		}
		out.IsInternal, out.AuthorizedOperations = coordination.IsInternalTopic(name), caller.Operations(kmsg.ACLResourceTypeTopic, name)
		topic := view.Topic(name)
		if topic == nil {
			out.ErrorCode = absentTopicCode(name)
			response.Topics = append(response.Topics, out)
			continue
		}
		index := 0
		if name == cursor.Topic {
			index = int(cursor.Partition)
		}
		for out.TopicID = topic.ID; index < len(topic.Partitions) && room > 0; index, room = index+1, room-1 {
			out.Partitions = append(out.Partitions, x.conn.describeInFull(view, int32(index), topic.Partitions[index]))
		}
		response.Topics = append(response.Topics, out)
		if index < len(topic.Partitions) {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(index)}
			break
		}
	}
	x.respond(response)
}

func (c *connection) describeInFull(view *metadata.View, index int32, p *metadata.Partition) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	out := kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: index, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
		// Null would say that the broker keeps no such lists.
		EligibleLeaderReplicas: append([]int32{}, p.Eligible...), LastKnownELR: append([]int32{}, p.LastKnown...),
		OfflineReplicas: c.offlineReplicas(view, p),
	}
	if _, reachable := c.liveAddress(view, p.Leader); !reachable {
		out.LeaderID = messages.NoNode
	}
	return out
}
