package console

import (
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/consumer"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// group is what a coordinator says of a group.
type group struct {
	consumer.Group
	name        string
	coordinator messages.NodeID
	commits     map[topicPartition]commit
	// err is why the group could not be described. Only what the list of groups gave is then valid.
	err error
}

type commit struct {
	offset int64
	// at is zero if it is not known.
	at int64
}

func (c *call) newGroup(name string) *group {
	g := &group{name: name, coordinator: messages.NoNode, commits: make(map[topicPartition]commit)}
	t := c.View.Topic(coordination.Groups.Topic)
	if t == nil {
		g.err = apierror.FromKafka(kerr.GroupIDNotFound.Code, nil)
		return g
	}
	g.coordinator = t.Partitions[coordination.PartitionFor(name, len(t.Partitions))].Leader
	if g.coordinator == messages.NoNode {
		g.err = apierror.Unavailable.New("The group has no coordinator: its partition of %s is offline.", t.Name)
	}
	return g
}

// askCoordinators fills in the groups, with up to three requests to each of their coordinators.
func (c *call) askCoordinators(groups ...*group) []unreachableBroker {
	return c.eachBroker(func(broker messages.NodeID) error {
		own := make(map[string]*group)
		for _, g := range groups {
			if g.coordinator == broker {
				own[g.name] = g
			}
		}
		for _, step := range []func(messages.NodeID, map[string]*group) error{c.describeConsumerGroups, c.describeClassicGroups, c.fetchCommits} {
			if err := step(broker, own); err != nil {
				for _, g := range own {
					g.err = err
				}
				return err
			}
		}
		return nil
	})
}

func namesOf(groups map[string]*group, wanted func(*group) bool) (names []string) {
	for name, g := range groups {
		if wanted(g) {
			names = append(names, name)
		}
	}
	return names
}

// visible leaves out the partitions that do not exist, or that the caller may not describe.
func (c *call) visible(topic string, indexes ...int32) (partitions []topicPartition) {
	if t := c.View.Topic(topic); t != nil && c.seesTopic(topic) {
		for _, index := range indexes {
			if t.Partition(index) != nil {
				partitions = append(partitions, topicPartition{t, index})
			}
		}
	}
	return partitions
}

// assigned gives the visible partitions that a member owns.
func (c *call) assigned(m consumer.Member) (partitions []topicPartition) {
	for _, t := range m.Assignment {
		partitions = append(partitions, c.visible(t.Topic, t.Partitions...)...)
	}
	return partitions
}

func (g *group) setDescription(described consumer.Group, code int16, message *string) {
	g.err = apierror.FromKafka(code, message)
	if g.err == nil {
		g.Group = described
	}
}

func (c *call) describeConsumerGroups(broker messages.NodeID, groups map[string]*group) error {
	request := &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: namesOf(groups, func(g *group) bool { return g.Type != "classic" })}
	if len(request.Groups) == 0 {
		return nil
	}
	diagnostics.Ask(&request.UnknownTags)
	response, err := ask[*kmsg.ConsumerGroupDescribeResponse](c, broker, request)
	for _, answer := range response.Groups {
		switch g := groups[answer.Group]; {
		case g == nil:
		case answer.ErrorCode == kerr.GroupIDNotFound.Code || answer.ErrorCode == kerr.InvalidGroupID.Code:
			g.Type = "classic"
		default:
			g.setDescription(consumer.ReadConsumerGroup(answer), answer.ErrorCode, answer.ErrorMessage)
		}
	}
	return err
}

func (c *call) describeClassicGroups(broker messages.NodeID, groups map[string]*group) error {
	request := &kmsg.DescribeGroupsRequest{Version: 6, Groups: namesOf(groups, func(g *group) bool { return g.Type == "classic" })}
	if len(request.Groups) == 0 {
		return nil
	}
	diagnostics.Ask(&request.UnknownTags)
	response, err := ask[*kmsg.DescribeGroupsResponse](c, broker, request)
	for _, answer := range response.Groups {
		if g := groups[answer.Group]; g != nil {
			g.setDescription(consumer.ReadClassicGroup(answer), answer.ErrorCode, answer.ErrorMessage)
		}
	}
	return err
}

func (c *call) fetchCommits(broker messages.NodeID, groups map[string]*group) error {
	request := &kmsg.OffsetFetchRequest{Version: 8}
	for _, name := range namesOf(groups, func(g *group) bool { return g.err == nil }) {
		request.Groups = append(request.Groups, kmsg.OffsetFetchRequestGroup{Group: name})
	}
	if len(request.Groups) == 0 {
		return nil
	}
	diagnostics.Ask(&request.UnknownTags)
	response, err := ask[*kmsg.OffsetFetchResponse](c, broker, request)
	for _, fetched := range response.Groups {
		g := groups[fetched.Group]
		if g == nil {
			continue
		}
		g.err = apierror.FromKafka(fetched.ErrorCode, nil)
		for _, t := range fetched.Topics {
			for _, p := range t.Partitions {
				if known := c.visible(t.Topic, p.Partition); known != nil && p.ErrorCode == 0 && p.Offset >= 0 {
					when, _ := diagnostics.Get[diagnostics.Commit](&p.UnknownTags)
					g.commits[known[0]] = commit{p.Offset, when.UnixMilli}
				}
			}
		}
	}
	return err
}

// topicsOf gives, in order of name, the visible topics that the groups have committed to or
// are assigned. A group's lag covers every partition of these.
func (c *call) topicsOf(groups ...*group) []*metadata.Topic {
	topics := make(map[*metadata.Topic]bool)
	for _, g := range groups {
		for p := range g.commits {
			topics[p.topic] = true
		}
		for _, m := range g.Members {
			for _, p := range c.assigned(m) {
				topics[p.topic] = true
			}
		}
	}
	return slices.SortedFunc(maps.Keys(topics), func(a, b *metadata.Topic) int { return strings.Compare(a.Name, b.Name) })
}

// findGroup describes the group that the path names.
func findGroup(c *call) (*group, error) {
	name, err := parseGroupID(c.r.PathValue("group"))
	if err != nil {
		return nil, err
	}
	if !c.Rights.Allows(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name) {
		return nil, apierror.Forbidden.New("%s needs an ACL that allows DESCRIBE on the group %.250q.", c.Principal, name)
	}
	g := c.newGroup(name)
	c.askCoordinators(g)
	if apierror.NotFound.Matches(g.err) {
		return nil, apierror.NotFound.New("There is no group %.250q.", name)
	}
	return g, g.err
}
