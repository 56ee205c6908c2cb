package console

import (
	"encoding/base64"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/consumer"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// maxNamed bounds a list inside an item, such as a group's topics.
const maxNamed = 100

var plainName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9._-]*$`)

// groupID is a group's name in a form that survives JSON and URLs. A name may be empty,
// or "..", or any bytes at all.
func groupID(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return "~" + base64.RawURLEncoding.EncodeToString([]byte(name))
}

func parseGroupID(id string) (string, error) {
	name := []byte(id)
	if encoded, found := strings.CutPrefix(id, "~"); found {
		var err error
		if name, err = base64.RawURLEncoding.DecodeString(encoded); err != nil {
			return "", apierror.Invalid.New("After a ~ must come the group's name in base64url, as in the id of the list of groups.")
		}
	}
	if len(name) > math.MaxInt16 {
		return "", apierror.Invalid.New("A group's name has %d bytes at most.", math.MaxInt16)
	}
	return string(name), nil
}

type groupAnswer struct {
	ID          string           `json:"id"`
	Name        string           `json:"name"`
	Type        string           `json:"type"`
	State       string           `json:"state"`
	Coordinator *messages.NodeID `json:"coordinator"`
	// Members and Lag are null if the group could not be described.
	Members *int     `json:"members"`
	Topics  []string `json:"topics"`
	// Lag is null too if the leader of one of the group's partitions has not answered.
	Lag *int64String `json:"lag"`
}

func (g *group) lag(p topicPartition, leader *stats.Replica) int64String {
	offset := int64(consumer.NoCommit)
	if committed, has := g.commits[p]; has {
		offset = committed.offset
	}
	return int64String(consumer.Lag(offset, leader.LogStartOffset, leader.HighWatermark))
}

func (c *call) summarizeGroup(g *group, s replicaStates) groupAnswer {
	answer := groupAnswer{ID: groupID(g.name), Name: g.name, Type: g.Type, State: g.State, Coordinator: nodeOrNull(g.coordinator), Topics: []string{}}
	if g.err != nil {
		return answer
	}
	topics := c.topicsOf(g)
	answer.Members, answer.Topics = new(len(g.Members)), mapped(topics[:min(len(topics), maxNamed)], func(t *metadata.Topic) string { return t.Name })
	var lag int64String
	for _, p := range partitionsOf(topics...) {
		leader := s.leader(p.topic, p.index)
		if leader == nil {
			return answer
		}
		lag += g.lag(p, leader)
	}
	answer.Lag = &lag
	return answer
}

func listGroups(c *call) (any, error) {
	var mu sync.Mutex
	found := make(map[string]kmsg.ListGroupsResponseGroup)
	unlisted := c.eachBroker(func(broker messages.NodeID) error {
		// A broker is asked if it leads a partition of the offsets topic. If such a partition is
		// offline its replicas are asked, so that the answer names them as unreachable.
		offsets := c.View.Topic(coordination.Groups.Topic)
		if offsets == nil || !slices.ContainsFunc(offsets.Partitions, func(p *metadata.Partition) bool {
			return p.Leader == broker || p.Leader == messages.NoNode && slices.Contains(p.Replicas, broker)
		}) {
			return nil
		}
		response, err := ask[*kmsg.ListGroupsResponse](c, broker, &kmsg.ListGroupsRequest{Version: 5})
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, g := range response.Groups {
			if c.matches(g.Group) {
				found[g.Group] = g
			}
		}
		return apierror.FromKafka(response.ErrorCode, nil)
	})
	names, page := paginate(c, slices.Sorted(maps.Keys(found)), func(name string) string { return name })
	groups := mapped(names, func(name string) *group {
		g := c.newGroup(name)
		g.Type, g.State = found[name].GroupType, found[name].GroupState
		return g
	})
	undescribed := c.askCoordinators(groups...)
	s := c.replicaStates(c.topicsOf(groups...)...)
	return list[groupAnswer]{mapped(groups, func(g *group) groupAnswer { return c.summarizeGroup(g, s) }), page, mergeUnreachable(unlisted, undescribed, s.unreachable)}, nil
}

type rebalanceAnswer struct {
	Time   int64  `json:"time"`
	Reason string `json:"reason"`
}

type transactionAnswer struct {
	ProducerID int64String `json:"producerId"`
	Since      int64       `json:"since"`
}

func describeGroup(c *call, g *group) (any, error) {
	s := c.replicaStates(c.topicsOf(g)...)
	var rebalance *rebalanceAnswer
	if d := g.Diagnostics; d.RebalancedAt != 0 {
		rebalance = &rebalanceAnswer{d.RebalancedAt, truncate(d.Reason)}
	}
	open := g.Diagnostics.Transactions
	return struct {
		groupAnswer
		Assignor         string              `json:"assignor"`
		LastRebalance    *rebalanceAnswer    `json:"lastRebalance"`
		OpenTransactions []transactionAnswer `json:"openTransactions"`
		Unreachable      []unreachableBroker `json:"unreachable"`
	}{c.summarizeGroup(g, s), truncate(g.Assignor), rebalance, mapped(open[:min(len(open), maxNamed)], func(t diagnostics.Transaction) transactionAnswer {
		return transactionAnswer{int64String(t.ProducerID), t.Since}
	}), s.unreachable}, nil
}

type memberAnswer struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

func (c *call) describeMember(m consumer.Member) *memberAnswer {
	return &memberAnswer{truncate(m.ID), truncate(m.InstanceID), truncate(m.ClientID), strings.TrimPrefix(m.Host, "/"), len(c.assigned(m))}
}

func listMembers(c *call, g *group) (any, error) {
	slices.SortFunc(g.Members, func(a, b consumer.Member) int { return strings.Compare(a.ID, b.ID) })
	members, page := paginate(c, g.Members, func(m consumer.Member) string { return m.ID })
	return list[*memberAnswer]{mapped(members, c.describeMember), page, []unreachableBroker{}}, nil
}

type progressAnswer struct {
	Topic         string        `json:"topic"`
	Partition     int32         `json:"partition"`
	Committed     *int64String  `json:"committedOffset"`
	CommittedAt   *int64        `json:"committedAt"`
	HighWatermark *int64String  `json:"highWatermark"`
	Lag           *int64String  `json:"lag"`
	Owner         *memberAnswer `json:"owner"`
}

func listProgress(c *call, g *group) (any, error) {
	partitions, page := paginate(c, partitionsOf(c.topicsOf(g)...), topicPartition.key)
	owners := make(map[topicPartition]*memberAnswer)
	for _, m := range g.Members {
		owner := c.describeMember(m)
		for _, p := range c.assigned(m) {
			owners[p] = owner
		}
	}
	s := c.replicaStates(topicsIn(partitions)...)
	return list[progressAnswer]{mapped(partitions, func(p topicPartition) progressAnswer {
		answer := progressAnswer{Topic: p.topic.Name, Partition: p.index, Owner: owners[p]}
		committed, has := g.commits[p]
		if has {
			answer.Committed = new(int64String(committed.offset))
		}
		if committed.at != 0 {
			answer.CommittedAt = &committed.at
		}
		if leader := s.leader(p.topic, p.index); leader != nil {
			answer.HighWatermark, answer.Lag = new(int64String(leader.HighWatermark)), new(g.lag(p, leader))
		}
		return answer
	}), page, s.unreachable}, nil
}
