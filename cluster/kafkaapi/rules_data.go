package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// This file holds what Produce, Fetch and Metadata ask about rights. None of it
// allocates for a client that has them.

// needProducer refuses the whole of a Produce that names another's transactional ID.
func (c caller) needProducer() messages.Code {
	if id := c.conn.transactionalID; id != "" {
		return c.needTransaction(opWrite, id)
	}
	return 0
}

// needWrite judges one topic of a Produce. topic is nil if it does not exist.
func (c caller) needWrite(topic *metadata.Topic, named *wire.ProduceTopic) messages.Code {
	switch {
	case c.Unlimited():
		return 0
	case topic != nil:
		return c.needTopic(opWrite, topic.Name)
	default:
		return c.needTopic(opWrite, string(named.Name))
	}
}

// needRead judges one partition of a fetch session. It is asked at every read, so a
// session outlasts no right.
func (s *fetchSession) needRead(view *metadata.View, p *fetchPartition) messages.Code {
	switch c := s.conn.caller(view); {
	case c.Unlimited():
		return 0
	case s.byID:
		return c.needTopicID(opRead, p.answer.Topic.ID)
	default:
		return c.needTopic(opRead, p.answer.Topic.Name)
	}
}

// noticeRights has the next round report the idle partitions that the client may no
// longer read. The caller holds mu.
func (s *fetchSession) noticeRights(view *metadata.View) {
	if s.judgedAt == view.Position.Sequence {
		return
	}
	s.judgedAt = view.Position.Sequence
	c := s.conn.caller(view)
	if c.Unlimited() {
		return
	}
	for _, p := range s.all {
		if topic := s.topic(view, p); topic != nil && !c.Allows(opRead, kmsg.ACLResourceTypeTopic, topic.Name) {
			s.markDirty(p)
		}
	}
}

// needMetadata judges a topic that a Metadata names. creates says that the request
// would make it.
func (c caller) needMetadata(name string, creates bool) messages.Code {
	if code := c.needTopic(opDescribe, name); code != 0 || !creates {
		return code
	}
	return c.needCreate(name)
}
