package consumer_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/consumer"
)

func TestUnreadableAssignmentCountsAsEmpty(t *testing.T) {
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{3}}}}
	whole := assignment.AppendTo(nil)
	for _, c := range []struct {
		protocolType string
		assignment   []byte
		topics       int
	}{{"consumer", whole, 1}, {"consumer", whole[:len(whole)-6], 0}, {"connect", whole, 0}} {
		group := consumer.ReadClassicGroup(kmsg.DescribeGroupsResponseGroup{
			ProtocolType: c.protocolType, Members: []kmsg.DescribeGroupsResponseGroupMember{{MemberID: "m", MemberAssignment: c.assignment}},
		})
		if m := group.Members[0]; m.ID != "m" || len(m.Assignment) != c.topics {
			t.Errorf("%s, %q: got %+v", c.protocolType, c.assignment, m)
		}
	}
}
