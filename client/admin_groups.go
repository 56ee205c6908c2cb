package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/consumer"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// GroupListing names a group.
type GroupListing struct {
	Name string
	// Type is "classic", or "consumer" for KIP-848.
	Type string
	// State is Kafka's name for it, such as "Stable" or "Empty".
	State string
}

// Group describes a group.
type Group struct {
	GroupListing
	// Assignor is the name of the assignment strategy, such as "range".
	Assignor string
	// Members are in order of ID.
	Members []GroupMember

	// Only Troupe reports the fields below.

	// RebalancedAt is when the last rebalance began, and RebalanceReason why. The reason may
	// quote what a client said. Both can be lost when the group's coordinator moves.
	RebalancedAt    time.Time
	RebalanceReason string
	// Pending holds the offsets that open transactions are about to commit.
	Pending []PendingCommit
}

// PendingCommit is a group's offsets in an open transaction. Until that ends, a member
// that is given one of the partitions has to wait.
type PendingCommit struct {
	// ProducerID is that of the [Transaction].
	ProducerID int64
	Since      time.Time
	Offsets    map[TopicPartition]int64
}

// fill copies in all that a coordinator has said of the group.
func (g *Group) fill(described consumer.Group) {
	g.Type, g.State, g.Assignor = described.Type, described.State, described.Assignor
	for _, m := range described.Members {
		member := GroupMember{ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.Host}
		for _, t := range m.Assignment {
			for _, partition := range t.Partitions {
				member.Partitions = append(member.Partitions, TopicPartition{t.Topic, partition})
			}
		}
		g.Members = append(g.Members, member)
	}
	found := described.Diagnostics
	g.RebalancedAt, g.RebalanceReason = timeAt(found.RebalancedAt), found.Reason
	for _, t := range found.Transactions {
		pending := PendingCommit{t.ProducerID, timeAt(t.Since), map[TopicPartition]int64{}}
		for _, o := range t.Offsets {
			pending.Offsets[TopicPartition{o.Topic, o.Partition}] = o.Offset
		}
		g.Pending = append(g.Pending, pending)
	}
}

// timeAt converts Unix milliseconds. The protocol's 0 and -1, which mean none, become the zero time.
func timeAt(unixMilli int64) time.Time {
	if unixMilli <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(unixMilli)
}

// GroupMember is one member of a group.
type GroupMember struct {
	ID, InstanceID, ClientID, Host string
	// Partitions are those that it owns, in order.
	Partitions []TopicPartition
}

// Groups lists the groups, in order of name.
func (a *Admin) Groups(ctx context.Context) ([]GroupListing, error) {
	groups, err := listFromAll(ctx, a, "listing groups", func(ctx context.Context, m *cluster.Metadata, id int32) (groups []GroupListing, err error) {
		err = askBroker(ctx, a, m, id, kmsg.NewPtrListGroupsRequest(), func(r *kmsg.ListGroupsResponse) error {
			for _, g := range r.Groups {
				groups = append(groups, GroupListing{g.Group, cmp.Or(g.GroupType, "classic"), g.GroupState})
			}
			return cluster.Err(r.ErrorCode, nil)
		})
		return groups, err
	})
	slices.SortFunc(groups, func(a, b GroupListing) int { return cmp.Compare(a.Name, b.Name) })
	// Two brokers may list a group whose coordinator is moving.
	return slices.CompactFunc(groups, func(a, b GroupListing) bool { return a.Name == b.Name }), err
}

// askGroup sends a request to a group's coordinator, with retries, and has check read each response.
func askGroup[R kmsg.Response](ctx context.Context, a *Admin, what, group string, request kmsg.Request, check func(R) error) error {
	return a.retry(ctx, fmt.Sprintf("%s group %q", what, group), func(ctx context.Context) error {
		_, err := cluster.AskCoordinator(ctx, a.cluster.Shared(), cluster.Group, group, request, check)
		return err
	})
}

// Group describes a group of either type. If there is none, the error is kerr.GroupIDNotFound.
func (a *Admin) Group(ctx context.Context, name string) (Group, error) {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	group := Group{GroupListing: GroupListing{Name: name}}
	err := a.describeConsumerGroup(ctx, &group)
	if cluster.IsAny(err, kerr.GroupIDNotFound, ErrUnsupported, kerr.UnsupportedVersion) {
		err = a.describeClassicGroup(ctx, &group)
	}
	if err != nil {
		return Group{}, err
	}
	slices.SortFunc(group.Members, func(a, b GroupMember) int { return cmp.Compare(a.ID, b.ID) })
	for _, member := range group.Members {
		slices.SortFunc(member.Partitions, byTopicThenPartition)
	}
	return group, nil
}

func byTopicThenPartition(a, b TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func (a *Admin) describeConsumerGroup(ctx context.Context, group *Group) error {
	request := kmsg.NewPtrConsumerGroupDescribeRequest()
	diagnostics.Ask(&request.UnknownTags)
	request.Groups = []string{group.Name}
	return askGroup(ctx, a, "describing", group.Name, request, func(r *kmsg.ConsumerGroupDescribeResponse) error {
		return checkOnly(r.Groups, func(g kmsg.ConsumerGroupDescribeResponseGroup) error {
			if err := cluster.Err(g.ErrorCode, g.ErrorMessage); err != nil {
				return err
			}
			group.fill(consumer.ReadConsumerGroup(g))
			return nil
		})
	})
}

func (a *Admin) describeClassicGroup(ctx context.Context, group *Group) error {
	request := kmsg.NewPtrDescribeGroupsRequest()
	diagnostics.Ask(&request.UnknownTags)
	request.Groups = []string{group.Name}
	return askGroup(ctx, a, "describing", group.Name, request, func(r *kmsg.DescribeGroupsResponse) error {
		return checkOnly(r.Groups, func(g kmsg.DescribeGroupsResponseGroup) error {
			if err := cluster.Err(g.ErrorCode, g.ErrorMessage); err != nil {
				return err
			}
			if g.State == "Dead" {
				return kerr.GroupIDNotFound
			}
			group.fill(consumer.ReadClassicGroup(g))
			return nil
		})
	})
}

// DeleteGroup removes a group that has no members, with its offsets.
func (a *Admin) DeleteGroup(ctx context.Context, name string) error {
	request := kmsg.NewPtrDeleteGroupsRequest()
	request.Groups = []string{name}
	return askGroup(ctx, a, "deleting", name, request, func(r *kmsg.DeleteGroupsResponse) error {
		return checkOnly(r.Groups, func(g kmsg.DeleteGroupsResponseGroup) error { return cluster.Err(g.ErrorCode, nil) })
	})
}
