package group_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// principal sees the topics that some ACL gives it.
type principal string

func (p principal) Visible(view *metadata.View, topics []*metadata.Topic) []*metadata.Topic {
	return slices.DeleteFunc(topics, func(t *metadata.Topic) bool {
		_, allowed := view.Access.ACLs.Get(rights.ACL{Principal: string(p), Name: t.Name})
		return !allowed
	})
}

func TestAPatternMatchesWhatItsMemberMaySee(t *testing.T) {
	f := newFixture(t, actortest.New(t))
	f.static["authorizer.class.name"] = settings.StandardAuthorizer
	f.setTopic("payroll", 4)
	grant := func(granted ...string) {
		image := *f.view.Image
		image.Access = metadata.Access{}
		for _, right := range granted {
			who, topic, _ := strings.Cut(right, " ")
			image.Access.ACLs = image.Access.ACLs.With(rights.ACL{Principal: who, Name: topic})
		}
		f.view = f.view.Next(metadata.NewImage(image))
	}
	requests := map[string]*kmsg.ConsumerGroupHeartbeatRequest{}
	// heartbeat sends a heartbeat, and takes the assignment that comes back.
	heartbeat := func(who string) {
		if requests[who] == nil {
			requests[who] = &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: "g", MemberID: who, RebalanceTimeoutMillis: 1000, SubscribedTopicRegex: new(".*"),
				Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			}
		}
		request := requests[who]
		f.ref.Send(&coordination.Call{Request: new(*request), Authorizer: principal(who), Reply: func(answer kmsg.Response) {
			response := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
			request.MemberEpoch, request.Topics = response.MemberEpoch, []kmsg.ConsumerGroupHeartbeatRequestTopic{}
			for _, topic := range response.Assignment.Topics {
				request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
			}
		}})
		f.kit.Settle()
	}
	expect := func(when, who, topic string, want int) {
		t.Helper()
		for range 4 {
			heartbeat("clerk")
			heartbeat("payer")
		}
		got := 0
		for _, held := range requests[who].Topics {
			if f.names[held.TopicID] == topic {
				got = len(held.Partitions)
			}
		}
		if got != want {
			t.Errorf("%s, %s has %d partitions of %s, want %d", when, who, got, topic, want)
		}
	}

	grant("clerk orders", "payer payroll")
	expect("at first", "clerk", "orders", 4)
	expect("at first", "payer", "payroll", 4)
	epoch := requests["clerk"].MemberEpoch
	f.failover()
	expect("under a new coordinator", "clerk", "payroll", 0)
	if requests["clerk"].MemberEpoch != epoch {
		t.Error("a new coordinator assigned the partitions again")
	}
	grant("payer orders", "payer payroll")
	expect("when a right moves", "payer", "orders", 4)
	expect("when a right moves", "clerk", "orders", 0)
	grant("payer orders")
	expect("when a right ends", "payer", "payroll", 0)
}
