package kafkaapi

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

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
	codes    map[string]messages.Code
}

// createTopics tries to create topics. It then passes on the names that the controller found
// invalid. The client should ask again for any other topic that is still missing.
func (x *exchange) createTopics(names []string, then func(invalid map[string]bool)) {
	if len(names) == 0 {
		then(nil)
		return
	}
	g := x.conn.gateway
	creator, fresh, request := &g.creator, new(creation), kmsg.NewPtrCreateTopicsRequest()
	attempts := make([]*creation, len(names))
	all := x.gather(func() {
		invalid := make(map[string]bool)
		creator.mu.Lock()
		for i, name := range names {
			invalid[name] = attempts[i] != nil && attempts[i].codes[name] == kerr.InvalidTopicException.Code
		}
		creator.mu.Unlock()
		then(invalid)
	})

	creator.mu.Lock()
	if creator.creating == nil {
		creator.creating = make(map[string]*creation)
	}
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
		timer := g.runtime.AfterFunc(creationWait, func() { creator.releaseWaiters(fresh) })
		g.backend.Controller().Admin(request, creationTimeout, func(response kmsg.Response, _ messages.Code) {
			timer.Stop()
			creator.record(fresh, request, response)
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

func (t *topicCreator) record(c *creation, request *kmsg.CreateTopicsRequest, response kmsg.Response) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, topic := range request.Topics {
		delete(t.creating, topic.Topic)
	}
	if created, ok := response.(*kmsg.CreateTopicsResponse); ok {
		c.codes = make(map[string]messages.Code, len(created.Topics))
		for _, topic := range created.Topics {
			c.codes[topic.Topic] = topic.ErrorCode
		}
	}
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
