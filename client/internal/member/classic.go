package member

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

const protocolType = "consumer"

// classic is a session under the protocol of JoinGroup, SyncGroup and Heartbeat.
type classic struct {
	*Member
	id         string
	generation int32
	owned      []fetch.Partition
	// joinedWith is the subscription in the last JoinGroup. assignedSizes has the partition counts that the
	// last assignment was computed from, if this member is the leader.
	joinedWith    []string
	assignedSizes map[string]int32
	rejoin        bool
	failures      int
}

func (c *classic) serve(ctx context.Context) error {
	for {
		if !c.config.Assignor.Cooperative {
			if err := c.revoke(ctx, c.owned); err != nil {
				return err
			}
		}
		assigned, err := c.rebalance(ctx)
		if err != nil {
			return err
		}
		// Partitions that are revoked now are assigned in a second rebalance, which this member must start.
		revoked, gained := without(c.owned, assigned), without(assigned, c.owned)
		c.rejoin = len(revoked) > 0
		if err := c.revoke(ctx, revoked); err != nil {
			return err
		}
		c.owned = assigned
		if len(gained) > 0 {
			if err := c.handOver(ctx, Change{Assign: gained}, c.config.HeartbeatInterval, c.heartbeat); err != nil {
				return err
			}
		}
		for pause := c.config.HeartbeatInterval; !c.rejoin; {
			if err := cluster.Sleep(ctx, pause); err != nil {
				return err
			}
			if pause, err = c.heartbeat(ctx); err != nil {
				return err
			}
		}
	}
}

func (c *classic) revoke(ctx context.Context, partitions []fetch.Partition) error {
	if len(partitions) == 0 {
		return nil
	}
	c.owned = without(c.owned, partitions)
	return c.handOver(ctx, Change{Revoke: partitions}, c.config.HeartbeatInterval, c.heartbeat)
}

func (c *classic) heartbeat(ctx context.Context) (time.Duration, error) {
	if err := c.checkPolls(); err != nil {
		return 0, err
	}
	request := &kmsg.HeartbeatRequest{Group: c.config.Group, Generation: c.generation, MemberID: c.id, InstanceID: optional(c.config.InstanceID)}
	_, err := sendHeartbeat(ctx, c.Member, c.staticFrom(request, 3), func(r *kmsg.HeartbeatResponse) error { return cluster.Err(r.ErrorCode, nil) })
	if err != nil && !errors.Is(err, kerr.RebalanceInProgress) {
		c.failures++
		return c.handleError(ctx, err, c.failures-1)
	}
	c.failures = 0
	c.rejoin = c.rejoin || err != nil || !slices.Equal(c.joinedWith, c.subscription()) || c.countsChanged(c.assignedSizes)
	return c.config.HeartbeatInterval, nil
}

// staticFrom makes a static member use a version of the request that has the instance ID.
func (c *classic) staticFrom(request kmsg.Request, static int16) *cluster.WithOptions {
	if c.config.InstanceID == "" {
		static = 0
	}
	return &cluster.WithOptions{Request: request, Min: static}
}

// rebalance joins and syncs, with retries, and returns the member's assignment.
func (c *classic) rebalance(ctx context.Context) ([]fetch.Partition, error) {
	for attempt := 0; ; attempt++ {
		if err := c.checkPolls(); err != nil {
			return nil, err
		}
		assigned, err := c.joinAndSync(ctx)
		if err == nil {
			return assigned, nil
		}
		// The first MemberIDRequired is part of joining, and needs no pause.
		pause := time.Duration(min(attempt, 1)) * reportPause / 10
		if !errors.Is(err, kerr.MemberIDRequired) {
			if pause, err = c.handleError(ctx, err, attempt); err != nil {
				return nil, err
			}
		}
		if err := cluster.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func (c *classic) joinAndSync(ctx context.Context) ([]fetch.Partition, error) {
	c.joinedWith, c.assignedSizes = c.subscription(), nil
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.MemberID, join.InstanceID = c.config.Group, c.id, optional(c.config.InstanceID)
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = cluster.Millis(c.config.SessionTimeout), cluster.Millis(c.config.PollTimeout)
	join.ProtocolType, join.Protocols = protocolType, []kmsg.JoinGroupRequestProtocol{{Name: c.config.Assignor.Name, Metadata: c.encodeSubscription()}}
	joined, err := ask(ctx, c.Member, c.staticFrom(join, 5), func(r *kmsg.JoinGroupResponse) error { return cluster.Err(r.ErrorCode, nil) })
	if joined != nil && errors.Is(err, kerr.MemberIDRequired) {
		c.id = joined.MemberID
	}
	if err != nil {
		return nil, err
	}
	c.id, c.generation = joined.MemberID, joined.Generation
	c.identity.Store(&Identity{c.id, c.generation})

	request := &kmsg.SyncGroupRequest{
		Group: c.config.Group, Generation: c.generation, MemberID: c.id, InstanceID: join.InstanceID,
		ProtocolType: new(protocolType), Protocol: &c.config.Assignor.Name,
	}
	if joined.LeaderID == c.id {
		if request.GroupAssignment, err = c.assignGroup(ctx, joined); err != nil {
			return nil, err
		}
	}
	sync := c.staticFrom(request, 3)
	sync.Wait = c.config.SessionTimeout // The leader has that long to assign.
	synced, err := ask(ctx, c.Member, sync, func(r *kmsg.SyncGroupResponse) error { return cluster.Err(r.ErrorCode, nil) })
	if err != nil {
		return nil, err
	}
	return parseAssignment(synced.MemberAssignment)
}

func (c *classic) leave(ctx context.Context) error {
	// A static member does not leave, so that it gets its partitions back when it returns.
	if c.id == "" || c.config.InstanceID != "" {
		return nil
	}
	request := &kmsg.LeaveGroupRequest{Group: c.config.Group, MemberID: c.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: c.id}}}
	return askShared(ctx, c.Member, request, func(r *kmsg.LeaveGroupResponse) error { return cluster.Err(r.ErrorCode, nil) })
}

// without returns the elements of a that are not in b.
func without[T comparable](a, b []T) []T {
	drop := make(map[T]bool, len(b))
	for _, x := range b {
		drop[x] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(x T) bool { return drop[x] })
}

// embeddedVersion is the version of the subscriptions and assignments that classic
// members pass to each other through the coordinator. Later ones only add fields.
const embeddedVersion = 3

// encodeSubscription returns the metadata that the group's leader receives about this member.
func (c *classic) encodeSubscription() []byte {
	metadata := kmsg.ConsumerMemberMetadata{Version: embeddedVersion, Topics: c.joinedWith, Generation: c.generation, Rack: optional(c.config.Rack)}
	if c.config.Assignor.Cooperative {
		// Java before 3.4 looks for the generation here.
		metadata.UserData = binary.BigEndian.AppendUint32(nil, uint32(c.generation))
	}
	owned := assign.Assignment{}
	for _, p := range c.owned {
		owned[p.Topic] = append(owned[p.Topic], p.Partition)
	}
	// The order is fixed, because a coordinator treats different bytes as a changed subscription.
	for _, topic := range slices.Sorted(maps.Keys(owned)) {
		metadata.OwnedPartitions = append(metadata.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: owned[topic]})
	}
	return metadata.AppendTo(nil)
}

// assignGroup computes the assignment of the whole group. Only the group's leader calls it.
func (c *classic) assignGroup(ctx context.Context, joined *kmsg.JoinGroupResponse) ([]kmsg.SyncGroupRequestGroupAssignment, error) {
	members := make([]assign.Member, len(joined.Members))
	var topics []string
	for i, entry := range joined.Members {
		var err error
		// A member whose subscription is unreadable gets no partitions, and does not stop the others.
		if members[i], err = parseSubscription(entry); err != nil {
			c.config.Logger.Warn("a member's subscription is unreadable", "group", c.config.Group, "member", entry.MemberID, "error", err)
		}
		topics = append(topics, members[i].Topics...)
	}
	slices.Sort(topics)
	sizes, err := c.partitionCounts(ctx, slices.Compact(topics))
	if err != nil {
		return nil, err
	}
	// A static leader that has returned skips the assignment, but must still watch for new partitions.
	c.assignedSizes = sizes
	if joined.SkipAssignment {
		return nil, nil
	}
	assignments := make([]kmsg.SyncGroupRequestGroupAssignment, len(members))
	for i, assigned := range c.config.Assignor.Assign(members, sizes) {
		assignment := kmsg.ConsumerMemberAssignment{Version: embeddedVersion}
		for _, topic := range slices.Sorted(maps.Keys(assigned)) {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: assigned[topic]})
		}
		assignments[i] = kmsg.SyncGroupRequestGroupAssignment{MemberID: members[i].ID, MemberAssignment: assignment.AppendTo(nil)}
	}
	return assignments, nil
}

func parseSubscription(entry kmsg.JoinGroupResponseMember) (assign.Member, error) {
	member := assign.Member{ID: entry.MemberID, InstanceID: cluster.OrEmpty(entry.InstanceID), Owned: assign.Assignment{}, Generation: -1}
	var metadata kmsg.ConsumerMemberMetadata
	if err := metadata.ReadFrom(entry.ProtocolMetadata); err != nil {
		return member, err
	}
	member.Topics = metadata.Topics
	for _, owned := range metadata.OwnedPartitions {
		member.Owned[owned.Topic] = append(member.Owned[owned.Topic], owned.Partitions...)
	}
	if metadata.Version >= 2 {
		member.Generation = metadata.Generation
	} else if len(metadata.UserData) == 4 {
		member.Generation = int32(binary.BigEndian.Uint32(metadata.UserData))
	}
	return member, nil
}

func parseAssignment(data []byte) (assigned []fetch.Partition, err error) {
	if len(data) == 0 {
		return nil, nil
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(data); err != nil {
		return nil, cluster.Corrupt("the group's leader sent an unreadable assignment: %v", err)
	}
	for _, topic := range assignment.Topics {
		for _, partition := range topic.Partitions {
			if partition < 0 {
				return nil, cluster.Corrupt("the group's leader assigned partition %d of %q", partition, topic.Topic)
			}
			assigned = append(assigned, fetch.Partition{Topic: topic.Topic, Partition: partition})
		}
	}
	slices.SortFunc(assigned, fetch.Partition.Compare)
	return slices.Compact(assigned), nil
}
