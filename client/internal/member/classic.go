package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

const protocolType = "consumer"

// classic is a term under the protocol of JoinGroup, SyncGroup and Heartbeat.
type classic struct {
	*Member
	id         string
	generation int32
	owned      []fetch.Partition
	// joinedWith is the subscription that the group knows, and dealtFrom the sizes of
	// the topics that this member dealt out, if it leads.
	joinedWith []string
	dealtFrom  map[string]int32
	rejoin     bool
	failures   int
}

func (c *classic) serve(ctx context.Context) error {
	for {
		if !c.config.Assignor.Cooperative {
			if err := c.revoke(ctx, c.owned); err != nil {
				return err
			}
		}
		share, err := c.enter(ctx)
		if err != nil {
			return err
		}
		// What is given up now is dealt in another round, which this member must start.
		revoked, gained := without(c.owned, share), without(share, c.owned)
		c.rejoin = len(revoked) > 0
		if err := c.revoke(ctx, revoked); err != nil {
			return err
		}
		c.owned = share
		if len(gained) > 0 {
			if err := c.hand(ctx, Change{Assign: gained}, c.config.HeartbeatInterval, c.beat); err != nil {
				return err
			}
		}
		for pause := c.config.HeartbeatInterval; !c.rejoin; {
			if err := cluster.Sleep(ctx, pause); err != nil {
				return err
			}
			if pause, err = c.beat(ctx); err != nil {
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
	return c.hand(ctx, Change{Revoke: partitions}, c.config.HeartbeatInterval, c.beat)
}

func (c *classic) beat(ctx context.Context) (time.Duration, error) {
	if err := c.checkPolls(); err != nil {
		return 0, err
	}
	request := &kmsg.HeartbeatRequest{Group: c.config.Group, Generation: c.generation, MemberID: c.id, InstanceID: optional(c.config.InstanceID)}
	_, err := c.askBriefly(ctx, c.fit(request, 3), func(r kmsg.Response) int16 { return r.(*kmsg.HeartbeatResponse).ErrorCode })
	if err != nil && !errors.Is(err, kerr.RebalanceInProgress) {
		c.failures++
		return c.setback(ctx, err, c.failures-1)
	}
	c.failures = 0
	c.rejoin = c.rejoin || err != nil || !slices.Equal(c.joinedWith, c.subscription()) || c.resized(c.dealtFrom)
	return c.config.HeartbeatInterval, nil
}

// fit keeps a static member from a version that would drop its name.
func (c *classic) fit(request kmsg.Request, static int16) *cluster.Tuned {
	if c.config.InstanceID == "" {
		static = 0
	}
	return &cluster.Tuned{Request: request, Min: static}
}

// enter goes through a rebalance, and gives the member's share.
func (c *classic) enter(ctx context.Context) ([]fetch.Partition, error) {
	for attempt := 0; ; attempt++ {
		if err := c.checkPolls(); err != nil {
			return nil, err
		}
		share, err := c.round(ctx)
		if err == nil {
			return share, nil
		}
		if errors.Is(err, kerr.MemberIDRequired) && attempt == 0 {
			continue
		}
		pause, over := reportPause/10, error(nil)
		if !errors.Is(err, kerr.MemberIDRequired) {
			pause, over = c.setback(ctx, err, attempt)
		}
		if over != nil {
			return nil, over
		}
		if err := cluster.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func (c *classic) round(ctx context.Context) ([]fetch.Partition, error) {
	c.joinedWith, c.dealtFrom = c.subscription(), nil
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.MemberID, join.InstanceID = c.config.Group, c.id, optional(c.config.InstanceID)
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = int32(c.config.SessionTimeout.Milliseconds()), int32(c.config.PollTimeout.Milliseconds())
	join.ProtocolType, join.Protocols = protocolType, []kmsg.JoinGroupRequestProtocol{{Name: c.config.Assignor.Name, Metadata: c.introduction()}}
	answer, err := c.ask(ctx, c.fit(join, 5), func(r kmsg.Response) int16 { return r.(*kmsg.JoinGroupResponse).ErrorCode })
	joined, answered := answer.(*kmsg.JoinGroupResponse)
	if answered && errors.Is(err, kerr.MemberIDRequired) {
		c.id = joined.MemberID
	}
	if err != nil {
		return nil, err
	}
	c.id, c.generation = joined.MemberID, joined.Generation
	c.standing.Store(&Standing{c.id, c.generation})

	request := &kmsg.SyncGroupRequest{
		Group: c.config.Group, Generation: c.generation, MemberID: c.id, InstanceID: join.InstanceID,
		ProtocolType: new(protocolType), Protocol: &c.config.Assignor.Name,
	}
	if joined.LeaderID == c.id {
		if request.GroupAssignment, err = c.lead(ctx, joined); err != nil {
			return nil, err
		}
	}
	sync := c.fit(request, 3)
	sync.Wait = c.config.SessionTimeout // The leader has that long to deal.
	if answer, err = c.ask(ctx, sync, func(r kmsg.Response) int16 { return r.(*kmsg.SyncGroupResponse).ErrorCode }); err != nil {
		return nil, err
	}
	return parseShare(answer.(*kmsg.SyncGroupResponse).MemberAssignment)
}

func (c *classic) farewell() (kmsg.Request, func(kmsg.Response) int16) {
	// A static member's partitions wait for its return.
	if c.id == "" || c.config.InstanceID != "" {
		return nil, nil
	}
	return &kmsg.LeaveGroupRequest{Group: c.config.Group, MemberID: c.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: c.id}}},
		func(r kmsg.Response) int16 { return r.(*kmsg.LeaveGroupResponse).ErrorCode }
}

// without gives the elements of a that are not in b.
func without[T comparable](a, b []T) []T {
	drop := make(map[T]bool, len(b))
	for _, x := range b {
		drop[x] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(x T) bool { return drop[x] })
}
