package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// This file learns of groups from their coordinators, in one form for both protocols.

type group struct {
	name, kind, state, assignor string
	coordinator                 messages.NodeID
	members                     []member
	commits                     map[topicPartition]commit
	diagnostics                 diagnostics.Group
	// err says why nothing but the name can be relied on.
	err error
}

type member struct {
	id, instanceID, clientID, host string
	// partitions has only those of topics that exist and that the caller may describe.
	partitions []topicPartition
}

type topicPartition struct {
	topic *metadata.Topic
	index int32
}

func (p topicPartition) compare(q topicPartition) int {
	return cmp.Or(strings.Compare(p.topic.Name, q.topic.Name), cmp.Compare(p.index, q.index))
}

type commit struct {
	offset int64
	// at is zero if it is not known.
	at int64
}

func (c *call) newGroup(name string) *group {
	g := &group{name: name, coordinator: messages.NoNode, commits: make(map[topicPartition]commit)}
	if t := c.view.Topic(coordination.Groups.Topic); t == nil {
		g.err = kafkaProblem(kerr.GroupIDNotFound.Code, nil)
	} else if g.coordinator = t.Partitions[coordination.PartitionFor(name, len(t.Partitions))].Leader; g.coordinator == messages.NoNode {
		g.err = unavailable("The group has no coordinator: its partition of %s is offline.", coordination.Groups.Topic)
	}
	return g
}

// learn fills in the groups, with three requests to each of their coordinators.
func (c *call) learn(groups []*group) []absence {
	return c.eachBroker(func(broker messages.NodeID) error {
		own := make(map[string]*group)
		for _, g := range groups {
			if g.coordinator == broker {
				own[g.name] = g
			}
		}
		for _, step := range []func(messages.NodeID, map[string]*group) error{c.learnConsumerGroups, c.learnClassicGroups, c.learnCommits} {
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
	if t := c.view.Topic(topic); t != nil && c.seesTopic(topic) {
		for _, index := range indexes {
			if t.Partition(index) != nil {
				partitions = append(partitions, topicPartition{t, index})
			}
		}
	}
	return partitions
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func (c *call) learnConsumerGroups(broker messages.NodeID, groups map[string]*group) error {
	request := &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: namesOf(groups, func(g *group) bool { return g.kind != "classic" })}
	if len(request.Groups) == 0 {
		return nil
	}
	diagnostics.Ask(&request.UnknownTags)
	response, err := ask[*kmsg.ConsumerGroupDescribeResponse](c, broker, request)
	for _, described := range response.Groups {
		g := groups[described.Group]
		if g == nil {
			continue
		} else if described.ErrorCode == kerr.GroupIDNotFound.Code || described.ErrorCode == kerr.InvalidGroupID.Code {
			g.kind = "classic"
			continue
		}
		g.kind, g.state, g.assignor, g.err = "consumer", cmp.Or(described.State, g.state), described.AssignorName, kafkaProblem(described.ErrorCode, described.ErrorMessage)
		g.diagnostics, _ = diagnostics.Get[diagnostics.Group](&described.UnknownTags)
		for _, m := range described.Members {
			own := member{id: m.MemberID, instanceID: orEmpty(m.InstanceID), clientID: m.ClientID, host: m.ClientHost}
			for _, t := range m.Assignment.TopicPartitions {
				own.partitions = append(own.partitions, c.visible(t.Topic, t.Partitions...)...)
			}
			g.members = append(g.members, own)
		}
	}
	return err
}

func (c *call) learnClassicGroups(broker messages.NodeID, groups map[string]*group) error {
	request := &kmsg.DescribeGroupsRequest{Version: 6, Groups: namesOf(groups, func(g *group) bool { return g.kind == "classic" })}
	if len(request.Groups) == 0 {
		return nil
	}
	diagnostics.Ask(&request.UnknownTags)
	response, err := ask[*kmsg.DescribeGroupsResponse](c, broker, request)
	for _, described := range response.Groups {
		g := groups[described.Group]
		if g == nil {
			continue
		} else if g.err = kafkaProblem(described.ErrorCode, described.ErrorMessage); g.err != nil {
			continue
		}
		g.state, g.assignor = described.State, described.Protocol
		g.diagnostics, _ = diagnostics.Get[diagnostics.Group](&described.UnknownTags)
		for _, m := range described.Members {
			own := member{id: m.MemberID, instanceID: orEmpty(m.InstanceID), clientID: m.ClientID, host: m.ClientHost}
			// The bytes are the group leader's. What cannot be read shows as no partitions.
			var assignment kmsg.ConsumerMemberAssignment
			if described.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
				for _, t := range assignment.Topics {
					own.partitions = append(own.partitions, c.visible(t.Topic, t.Partitions...)...)
				}
			}
			g.members = append(g.members, own)
		}
	}
	return err
}

func (c *call) learnCommits(broker messages.NodeID, groups map[string]*group) error {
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
		g.err = kafkaProblem(fetched.ErrorCode, nil)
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

// partitions gives, in order, those that the group has committed for or has been assigned.
func (g *group) partitions() []topicPartition {
	var all []topicPartition
	for p := range g.commits {
		all = append(all, p)
	}
	for _, m := range g.members {
		all = append(all, m.partitions...)
	}
	slices.SortFunc(all, topicPartition.compare)
	return slices.Compact(all)
}

func topicsOf(partitions []topicPartition) []*metadata.Topic {
	return slices.Compact(mapped(partitions, func(p topicPartition) *metadata.Topic { return p.topic }))
}

// group gives the group that the path names.
func (c *call) group() (*group, error) {
	name, err := parseGroupID(c.r.PathValue("group"))
	if err != nil {
		return nil, err
	}
	if !c.rights.Allows(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, name) {
		return nil, forbidden("%s needs an ACL that allows DESCRIBE on the group %.250q.", c.principal, name)
	}
	g := c.newGroup(name)
	c.learn([]*group{g})
	if hasStatus(g.err, http.StatusNotFound) {
		return nil, notFound("There is no group %.250q.", name)
	}
	return g, g.err
}
