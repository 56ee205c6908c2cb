package kafkaapi

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

var _ = register(API{
	Key: kmsg.CreateTopics, Max: 7, MaxFrame: largeFrame,
	layout: layout{structs(str, i32, i16, structs(i32, array(i32)), structs(str, str)), i32, i8.since(1)},
	access: perItem(func(g *guard, request *kmsg.CreateTopicsRequest) {
		// The answer holds the new topic's settings, which take a right of their own.
		amend(g.x, func(r *kmsg.CreateTopicsResponse) {
			for i := range r.Topics {
				if t := &r.Topics[i]; t.ErrorCode == 0 && !g.Allows(opDescribeConfigs, kmsg.ACLResourceTypeTopic, t.Topic) {
					t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = kerr.TopicAuthorizationFailed.Code, nil, -1, -1
				}
			}
		})
		refuseItems(g, &request.Topics, func(r *kmsg.CreateTopicsResponse) *[]kmsg.CreateTopicsResponseTopic { return &r.Topics },
			func(t kmsg.CreateTopicsRequestTopic) messages.Code { return g.needCreate(t.Topic) })
	}),
	refuse: refusal(func(q *kmsg.CreateTopicsRequest, r *kmsg.CreateTopicsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.CreateTopicsRequestTopic, out *kmsg.CreateTopicsResponseTopic) {
			out.Topic, out.ErrorCode = in.Topic, code
		})
	}),
	handle: toController,
})

var _ = register(API{
	Key: kmsg.DeleteTopics, Max: 6, MaxFrame: largeFrame,
	layout: layout{array(str).until(5), structs(str, uuid).since(6), i32},
	access: perItem(func(g *guard, request *kmsg.DeleteTopicsRequest) {
		if g.AllowsCluster(opDelete) {
			return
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
		refuseItems(g, &request.TopicNames, results, byName)
		refuseItems(g, &request.Topics, results, func(t kmsg.DeleteTopicsRequestTopic) messages.Code {
			switch id := messages.UUID(t.TopicID); {
			case id.IsZero() == (t.Topic == nil):
				return kerr.InvalidRequest.Code
			case id.IsZero():
				return byName(*t.Topic)
			default:
				return g.needTopicID(opDelete, id)
			}
		})
		amend(g.x, func(r *kmsg.DeleteTopicsResponse) {
			for i := range r.Topics {
				t := &r.Topics[i]
				if topic := g.view.TopicByID(t.TopicID); t.ErrorCode == kerr.TopicAuthorizationFailed.Code && topic != nil && g.mayDescribe(topic.Name) {
					t.Topic = &topic.Name
				}
			}
		})
	}),
	refuse: refusal(func(q *kmsg.DeleteTopicsRequest, r *kmsg.DeleteTopicsResponse, code messages.Code) {
		r.Topics = append(each(q.TopicNames, func(name string, out *kmsg.DeleteTopicsResponseTopic) {
			out.Topic, out.ErrorCode = &name, code
		}), each(q.Topics, func(in kmsg.DeleteTopicsRequestTopic, out *kmsg.DeleteTopicsResponseTopic) {
			out.Topic, out.TopicID, out.ErrorCode = in.Topic, in.TopicID, code
		})...)
	}),
	handle: toController,
})

var _ = register(API{
	Key: kmsg.CreatePartitions, Max: 3, MaxFrame: largeFrame,
	layout: layout{structs(str, i32, structs(array(i32))), i32, i8},
	access: perItem(func(g *guard, request *kmsg.CreatePartitionsRequest) {
		refuseItems(g, &request.Topics, func(r *kmsg.CreatePartitionsResponse) *[]kmsg.CreatePartitionsResponseTopic { return &r.Topics },
			func(t kmsg.CreatePartitionsRequestTopic) messages.Code { return g.needTopic(opAlter, t.Topic) })
	}),
	refuse: refusal(func(q *kmsg.CreatePartitionsRequest, r *kmsg.CreatePartitionsResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.CreatePartitionsRequestTopic, out *kmsg.CreatePartitionsResponseTopic) {
			out.Topic, out.ErrorCode = in.Topic, code
		})
	}),
	handle: toController,
})

const (
	// creationWait is how long requests wait for a topic that they caused to be
	// made. That usually spares the client a retry, yet holds up its connection only
	// briefly while there is no controller.
	creationWait    = 500 * time.Millisecond
	creationTimeout = 10 * time.Second
	// maxCreating bounds the topics that are being made. The client asks again for the rest.
	maxCreating = 1000
)

// topicCreator makes topics on first use, with one request to the controller however
// many clients ask.
type topicCreator struct {
	mu       sync.Mutex
	creating map[string]*creation
}

// creation is one request to the controller. It is guarded by topicCreator.mu.
type creation struct {
	waiters []func()
	// released means that nobody waits any longer.
	released bool
	invalid  map[string]bool
}

// createTopics tries to create topics. It then passes on the names that the controller found
// invalid. The client should ask again for any other topic that is still missing.
func (x *exchange) createTopics(names []string, then func(invalid map[string]bool)) {
	if len(names) == 0 {
		then(nil)
		return
	}
	g := x.conn.gateway
	creator, fresh, request := &g.creator, &creation{invalid: make(map[string]bool)}, kmsg.NewPtrCreateTopicsRequest()
	attempts := make([]*creation, len(names))
	all := x.gather(func() {
		invalid := make(map[string]bool)
		creator.mu.Lock()
		for i, name := range names {
			invalid[name] = attempts[i] != nil && attempts[i].invalid[name]
		}
		creator.mu.Unlock()
		then(invalid)
	})

	creator.mu.Lock()
	for i, name := range names {
		attempt := creator.creating[name]
		if attempt == nil && len(creator.creating) < maxCreating {
			attempt, creator.creating[name] = fresh, fresh
			request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1})
		}
		attempts[i] = attempt
		if attempt != nil && !attempt.released {
			all.add()
			attempt.waiters = append(attempt.waiters, all.done)
		}
	}
	creator.mu.Unlock()

	if len(request.Topics) > 0 {
		request.Version, request.TimeoutMillis = request.MaxVersion(), int32(creationTimeout.Milliseconds())
		timer := g.config.Runtime.AfterFunc(creationWait, func() { creator.releaseWaiters(fresh) })
		g.config.Backend.Controller().Admin(request, creationTimeout, func(response kmsg.Response, _ messages.Code) {
			timer.Stop()
			creator.mu.Lock()
			for _, topic := range request.Topics {
				delete(creator.creating, topic.Topic)
			}
			if created, ok := response.(*kmsg.CreateTopicsResponse); ok {
				for _, topic := range created.Topics {
					fresh.invalid[topic.Topic] = topic.ErrorCode == kerr.InvalidTopicException.Code
				}
			}
			creator.mu.Unlock()
			creator.releaseWaiters(fresh)
		})
	}
	all.done()
}

// createCoordinatorTopic tries to create the internal topic of a kind, which may be nil, if it is missing.
func (x *exchange) createCoordinatorTopic(kind *coordination.Kind, then func()) {
	var missing []string
	if kind != nil && x.view().Topic(kind.Topic) == nil {
		missing = []string{kind.Topic}
	}
	x.createTopics(missing, func(map[string]bool) { then() })
}

func (t *topicCreator) releaseWaiters(c *creation) {
	t.mu.Lock()
	waiters := c.waiters
	c.waiters, c.released = nil, true
	t.mu.Unlock()
	for _, done := range waiters {
		done()
	}
}
