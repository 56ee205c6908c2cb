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

	"github.com/troupe-mq/troupe/messages"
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
			return "", invalid("After a ~ must come the group's name in base64url, as in the id of the list of groups.")
		}
	}
	if len(name) > math.MaxInt16 {
		return "", invalid("A group's name has %d bytes at most.", math.MaxInt16)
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
	// Lag is null too if the group has committed nothing, or a leader has not answered.
	Lag *wide `json:"lag"`
}

func lagOf(committed commit, leader *stats.Replica) int64 {
	return max(leader.HighWatermark-committed.offset, 0)
}

func (g *group) summarize(s survey) groupAnswer {
	answer := groupAnswer{ID: groupID(g.name), Name: g.name, Type: g.kind, State: g.state, Coordinator: nodeOrNull(g.coordinator), Topics: []string{}}
	if g.err != nil {
		return answer
	}
	topics := topicsOf(g.partitions())
	answer.Members, answer.Topics = new(len(g.members)), mapped(topics[:min(len(topics), maxNamed)], func(t *metadata.Topic) string { return t.Name })
	var lag int64
	for p, committed := range g.commits {
		leader := s.leader(p.topic, p.index)
		if leader == nil {
			return answer
		}
		lag += lagOf(committed, leader)
	}
	if len(g.commits) > 0 {
		answer.Lag = new(wide(lag))
	}
	return answer
}

func listGroups(c *call) (any, error) {
	var mu sync.Mutex
	found := make(map[string]kmsg.ListGroupsResponseGroup)
	unlisted := c.eachBroker(func(broker messages.NodeID) error {
		// A broker that is down coordinates nothing, unless its groups have found no other.
		offsets := c.view.Topic(coordination.Groups.Topic)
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
		return kafkaProblem(response.ErrorCode, nil)
	})
	names, page, err := paginate(c, slices.Sorted(maps.Keys(found)), func(name string) string { return name })
	if err != nil {
		return nil, err
	}
	groups := mapped(names, func(name string) *group {
		g := c.newGroup(name)
		g.kind, g.state = found[name].GroupType, found[name].GroupState
		return g
	})
	undescribed := c.learn(groups)
	topics := make(map[*metadata.Topic]bool)
	for _, g := range groups {
		for p := range g.commits {
			topics[p.topic] = true
		}
	}
	s := c.survey(slices.Collect(maps.Keys(topics))...)
	return list[groupAnswer]{mapped(groups, func(g *group) groupAnswer { return g.summarize(s) }), page, together(unlisted, undescribed, s.absent)}, nil
}

type rebalanceAnswer struct {
	Time   int64  `json:"time"`
	Reason string `json:"reason"`
}

type transactionAnswer struct {
	ProducerID wide  `json:"producerId"`
	Since      int64 `json:"since"`
}

func describeGroup(c *call) (any, error) {
	g, err := c.group()
	if err != nil {
		return nil, err
	}
	s := c.survey(topicsOf(g.partitions())...)
	var rebalance *rebalanceAnswer
	if d := g.diagnostics; d.RebalancedAt != 0 {
		rebalance = &rebalanceAnswer{d.RebalancedAt, clip(d.Reason)}
	}
	open := g.diagnostics.Transactions
	return struct {
		groupAnswer
		Assignor         string              `json:"assignor"`
		LastRebalance    *rebalanceAnswer    `json:"lastRebalance"`
		OpenTransactions []transactionAnswer `json:"openTransactions"`
		Unreachable      []absence           `json:"unreachable"`
	}{g.summarize(s), clip(g.assignor), rebalance, mapped(open[:min(len(open), maxNamed)], func(t diagnostics.Transaction) transactionAnswer {
		return transactionAnswer{wide(t.ProducerID), t.Since}
	}), s.absent}, nil
}

type memberAnswer struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

func (m member) answer() *memberAnswer {
	return &memberAnswer{clip(m.id), clip(m.instanceID), clip(m.clientID), strings.TrimPrefix(m.host, "/"), len(m.partitions)}
}

func listMembers(c *call) (any, error) {
	g, err := c.group()
	if err != nil {
		return nil, err
	}
	slices.SortFunc(g.members, func(a, b member) int { return strings.Compare(a.id, b.id) })
	members, page, err := paginate(c, g.members, func(m member) string { return m.id })
	return list[*memberAnswer]{mapped(members, member.answer), page, []absence{}}, err
}

type progressAnswer struct {
	Topic         string        `json:"topic"`
	Partition     int32         `json:"partition"`
	Committed     *wide         `json:"committedOffset"`
	CommittedAt   *int64        `json:"committedAt"`
	HighWatermark *wide         `json:"highWatermark"`
	Lag           *wide         `json:"lag"`
	Owner         *memberAnswer `json:"owner"`
}

func listProgress(c *call) (any, error) {
	g, err := c.group()
	if err != nil {
		return nil, err
	}
	partitions, page, err := paginate(c, g.partitions(), func(p topicPartition) string { return partitionKey(p.topic.Name, p.index) })
	if err != nil {
		return nil, err
	}
	owners := make(map[topicPartition]*memberAnswer)
	for _, m := range g.members {
		owner := m.answer()
		for _, p := range m.partitions {
			owners[p] = owner
		}
	}
	s := c.survey(topicsOf(partitions)...)
	return list[progressAnswer]{mapped(partitions, func(p topicPartition) progressAnswer {
		answer := progressAnswer{Topic: p.topic.Name, Partition: p.index, Owner: owners[p]}
		committed, has := g.commits[p]
		if has {
			answer.Committed = new(wide(committed.offset))
		}
		if committed.at != 0 {
			answer.CommittedAt = &committed.at
		}
		if leader := s.leader(p.topic, p.index); leader != nil {
			answer.HighWatermark = new(wide(leader.HighWatermark))
			if has {
				answer.Lag = new(wide(lagOf(committed, leader)))
			}
		}
		return answer
	}), page, s.absent}, nil
}
