package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/member"
)

// Balancer is how a group assigns partitions to its members. All members that use the classic protocol must
// have the same one, whatever client library they use.
type Balancer int8

const (
	// BalanceSticky is Java's CooperativeStickyAssignor, and the default. It moves as
	// few partitions as it can, and the others are read throughout.
	BalanceSticky Balancer = iota
	// BalanceRange is Java's RangeAssignor. One member gets partition N of every topic,
	// if the topics are of one size. All members stop for each rebalance.
	BalanceRange
	// BalanceRoundRobin is Java's RoundRobinAssignor. All members stop for each rebalance.
	BalanceRoundRobin
	// BalanceOnBroker is the protocol of KIP-848, Java's group.protocol=consumer. No
	// member waits for the whole group. It needs Troupe, or Kafka 4.
	BalanceOnBroker
)

var assignors = map[Balancer]*member.Assignor{
	BalanceSticky:     {Name: "cooperative-sticky", Assign: assign.CooperativeSticky, Cooperative: true},
	BalanceRange:      {Name: "range", Assign: assign.Range},
	BalanceRoundRobin: {Name: "roundrobin", Assign: assign.RoundRobin},
	BalanceOnBroker:   nil,
}

// ConsumerConfig describes a [Consumer]. It needs Group, and either Topics or Pattern.
type ConsumerConfig[K, V any] struct {
	Group string
	// Topics need not exist yet.
	Topics []string
	// Pattern subscribes to every topic in whose name it finds a match, except Kafka's
	// internal ones. New topics are noticed within the client's MetadataMaxAge.
	Pattern *regexp.Regexp

	// Key and Value may be left nil for []byte, string, *string, numbers and [None].
	Key   Deserializer[K]
	Value Deserializer[V]
	Reset Reset
	Fetch FetchConfig

	// ManualCommit leaves commits to the application. Otherwise each Poll assumes that the messages of
	// earlier ones have been processed, and commits them every CommitInterval (by default 5 s), before a
	// partition is revoked, and at Close. An application that polls again while it is still processing messages
	// must commit manually.
	ManualCommit   bool
	CommitInterval time.Duration

	Balancer Balancer
	// InstanceID makes the member static. If it stops and returns within SessionTimeout, it gets its
	// partitions back without a rebalance. It must be unique in the group.
	InstanceID string
	// SessionTimeout is how long a member that sends no heartbeats keeps its partitions. The default is 45 s.
	// HeartbeatInterval decides how soon a member learns of a rebalance. The default is 3 s, or a third of
	// SessionTimeout if that is less. With BalanceOnBroker, the broker sets both.
	SessionTimeout, HeartbeatInterval time.Duration
	// PollTimeout is how long the application may take between polls before the consumer
	// leaves the group, and so how long a rebalance may wait for it. The default is 5 minutes.
	PollTimeout time.Duration

	// The callbacks run inside Poll or Close, and always with at least one partition. They may call any
	// method of the consumer except those two. Their context is not cancelled when that of Poll is.
	//
	// OnAssigned runs before any message of new partitions is handed out, and may Seek.
	OnAssigned func(ctx context.Context, partitions []TopicPartition)
	// OnRevoked runs while partitions are still the consumer's, and may commit.
	OnRevoked func(ctx context.Context, partitions []TopicPartition)
	// OnLost runs when partitions may have new owners already, and commits fail with
	// [ErrEvicted]. The default is OnRevoked.
	OnLost func(ctx context.Context, partitions []TopicPartition)
}

func (c ConsumerConfig[K, V]) withDefaults() (ConsumerConfig[K, V], error) {
	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	_, known := assignors[c.Balancer]
	check(known, "there is no Balancer %d", c.Balancer)
	check(c.Group != "", "Group is empty: to read without a group, use NewReader")
	check(max(len(c.Group), len(c.InstanceID)) <= math.MaxInt16, "Group and InstanceID may have %d bytes", math.MaxInt16)
	check((len(c.Topics) > 0) != (c.Pattern != nil), "set either Topics or Pattern")
	check(c.Balancer != BalanceOnBroker || c.SessionTimeout == 0 && c.HeartbeatInterval == 0,
		"with BalanceOnBroker, SessionTimeout and HeartbeatInterval are the broker's to set")
	for _, topic := range c.Topics {
		errs = append(errs, cluster.CheckTopicName(topic))
	}
	errs = append(errs, orDefault("SessionTimeout", &c.SessionTimeout, 45*time.Second))
	errs = append(errs,
		orDefault("HeartbeatInterval", &c.HeartbeatInterval, min(3*time.Second, c.SessionTimeout/3)),
		orDefault("PollTimeout", &c.PollTimeout, 5*time.Minute),
		orDefault("CommitInterval", &c.CommitInterval, 5*time.Second))
	check(c.HeartbeatInterval < c.SessionTimeout, "HeartbeatInterval, %v, must be less than SessionTimeout, %v", c.HeartbeatInterval, c.SessionTimeout)
	check(min(c.SessionTimeout, c.PollTimeout) >= time.Millisecond && max(c.SessionTimeout, c.PollTimeout).Milliseconds() <= math.MaxInt32,
		"SessionTimeout and PollTimeout must be from 1 ms to 24 days")

	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	if c.OnLost == nil {
		c.OnLost = c.OnRevoked
	}
	return c, errors.Join(errs...)
}
