package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/fetchsession"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// fetchReplicaState is the first version of Fetch that carries a follower's broker epoch.
const fetchReplicaState = 15

var _ = register(API{
	Key: kmsg.Fetch, Min: 4, Max: 17, MaxFrame: largeFrame, waits: true,
	layout: layout{
		i32.until(14), i32, i32, i32, i8, i32.since(7), i32.since(7),
		structs(str.until(12), uuid.since(13), structs(i32, i32.since(9), i64, i32.since(12), i64.since(5), i32)),
		structs(str.until(12), uuid.since(13), array(i32)).since(7), str.since(11),
	},
	access: inHandler,
	refuse: refusal(func(q *kmsg.FetchRequest, r *kmsg.FetchResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.FetchRequestTopic, out *kmsg.FetchResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.FetchRequestTopicPartition, out *kmsg.FetchResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.HighWatermark, out.RecordBatches = in.Partition, code, -1, []byte{}
			})
		})
		// Clients take a code at the top to be about the session, and look no
		// further. It goes there only if the request names no partition.
		if len(r.Topics) == 0 {
			r.ErrorCode = code
		}
	}),
	handle: sender((*exchange).fetch),
})

// fetches is what a connection keeps for its Fetch requests, which run one at a time.
type fetches struct {
	session *fetchsession.Session
	// hurry is session.Hurry, allocated once.
	hurry func()
	// checkedAt is the metadata's sequence when the rights to the session's partitions were last checked.
	checkedAt int64
	// These belong to the current request.
	byTopicID bool
	response  *transport.Response
}

func (f *fetches) init(c *connection) {
	cache := &c.gateway.fetchCache
	if c.origin.Follower {
		cache = nil
	}
	f.session = fetchsession.New(c.gateway.config.Runtime, cache, c.pipeline.Schedule)
	f.hurry = f.session.Hurry
}

// topic returns nil if there is no such topic.
func (f *fetches) topic(view *metadata.View, named wire.FetchTopic) *metadata.Topic {
	if f.byTopicID {
		return view.TopicByID(named.ID)
	}
	return view.Topic(named.Name)
}

func (x *exchange) fetch(q *kmsg.FetchRequest, carrier *stage.Carrier) {
	c, f, view := x.conn, &x.conn.fetches, x.view()
	request := fetchsession.Request{FetchRequest: q, Isolation: isolation(q.IsolationLevel)}
	follower := messages.Follower{Node: q.ReplicaID, BrokerEpoch: metadata.NoBrokerEpoch}
	if q.Version >= fetchReplicaState {
		follower = messages.Follower{Node: q.ReplicaState.ID, BrokerEpoch: q.ReplicaState.Epoch}
	}
	switch {
	case follower.Node >= 0 && !c.origin.Follower:
		x.refuse(q, kerr.ClusterAuthorizationFailed.Code)
		return
	case c.mustRefuse(auth.Fetched):
		x.tellToWait(q)
		return
	case follower.Node >= 0:
		request.Follower, request.Isolation = new(follower), messages.ReadToLogEnd
	}
	if f.checkedAt != view.Position.Sequence && !c.caller(view).Unlimited() {
		request.Revoked = func(named wire.FetchTopic) bool {
			topic := f.topic(view, named)
			return topic != nil && !c.caller(view).Allows(opRead, kmsg.ACLResourceTypeTopic, topic.Name)
		}
	}
	request.Limit = c.fetchAllowance(int(max(min(q.MaxBytes, view.Settings.FetchMaxBytes), 0)))
	f.checkedAt, f.byTopicID, x.Hurry = view.Position.Sequence, q.Version >= wire.FetchTopicIDs, f.hurry
	f.session.Start(request, fetchExchange{x}, carrier)
}

// fetchExchange implements [fetchsession.Exchange].
type fetchExchange struct{ *exchange }

func (x fetchExchange) View() *metadata.View { return x.view() }
func (x fetchExchange) Panicked(reason any)  { x.panicked(reason) }

func (x fetchExchange) Route(view *metadata.View, named wire.FetchTopic, index int32) (id messages.PartitionID, replica messages.Mailbox, code messages.Code) {
	f := &x.conn.fetches
	if caller := x.conn.caller(view); !caller.Unlimited() {
		code = caller.needTopicOrID(opRead, f.byTopicID, named.Name, named.ID)
	}
	switch topic := f.topic(view, named); {
	case code != 0:
	case topic == nil && f.byTopicID:
		code = kerr.UnknownTopicID.Code
	case topic == nil:
		code = kerr.UnknownTopicOrPartition.Code
	default:
		id = messages.PartitionID{Topic: topic.ID, Index: index}
		replica, code = x.conn.gateway.replica(topic, index)
	}
	return id, replica, code
}

func (x fetchExchange) Encode(body *wire.FetchResponse, bytes int) {
	c := x.conn
	x.meter.countError(body.Code)
	if body.Code == 0 {
		body.ThrottleMillis = c.charge(auth.Fetched, bytes)
	}
	for _, p := range body.Partitions {
		x.meter.countFetched(&p.Records)
		if p.Records.Code != 0 && body.Version >= wire.FetchLeaderHints {
			view := x.view()
			p.Leader = c.leaderHint(view, c.fetches.topic(view, p.Topic).Partition(p.Index), p.Records.Code, &body.Nodes)
		}
	}
	response := transport.NewResponse()
	response.Frame, response.Regions = body.AppendTo(response.Frame, response.Regions, x.correlationID)
	c.fetches.response = response
}

func (x fetchExchange) Send() {
	response := x.conn.fetches.response
	x.conn.fetches.response = nil
	x.send(response)
}
