//go:build integration

package limits

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var groupSize = flag.Int("members", 1000, "the size of the large group, which needs as many open files")

const largeGroup = "large"

// Each member has a connection, and offers two assignors as Java's consumer does.
func TestALargeClassicGroupFormsAndOutlivesItsCoordinator(t *testing.T) {
	t.Parallel()
	// By default the limit on open files may cap the connections from this one address.
	c := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3, Settings: []string{"max.connections=20000", "max.connections.per.ip=20000"}})
	var topics []string
	for i := range 30 {
		topics = append(topics, fmt.Sprintf("company.department.orders.events.v%02d", i))
	}
	members := make([]*member, *groupSize)
	for i := range members {
		members[i] = &member{topics: topics}
	}
	first := awaitCoordinator(t, c, c.Broker(1))
	each := func(what string, at *rig.Broker, do func(*member) error) {
		t.Helper()
		var all sync.WaitGroup
		errs, began := make([]error, len(members)), time.Now()
		for i, m := range members {
			m.conn = dial(t, at.Addr)
			all.Go(func() { errs[i] = do(m) })
		}
		all.Wait()
		for i, m := range members {
			rig.Check(t, errs[i])
			rig.Check(t, m.conn.Close())
		}
		t.Logf("%s: %d members in %v, with a peak of %d MB", what, len(members), time.Since(began).Round(time.Millisecond), peakMemory(t, at)/1e6)
	}

	var invited sync.WaitGroup
	invited.Add(len(members))
	each("formed", first, func(m *member) error {
		err := m.join()
		// A rebalance waits for every client that was given a member ID, so one generation has them all.
		invited.Done()
		invited.Wait()
		if !errors.Is(err, kerr.MemberIDRequired) {
			return fmt.Errorf("the first join: %w", err)
		}
		return m.rebalance()
	})

	first.Kill()
	killed := time.Now()
	second := awaitCoordinator(t, c, c.Broker(first.ID%3+1))
	t.Logf("another broker had loaded the group %v after the kill", time.Since(killed).Round(time.Millisecond))
	each("carried on", second, func(m *member) error { return m.sync(nil) })

	each("rebalanced", second, func(m *member) error {
		m.topics = topics[1:]
		return m.rebalance()
	})
	if generation := members[0].joined.Generation; generation != 2 {
		t.Errorf("two rebalances led to generation %d", generation)
	}

	removal := &kmsg.LeaveGroupRequest{Version: 5, Group: largeGroup}
	for _, m := range members {
		removal.Members = append(removal.Members, kmsg.LeaveGroupRequestMember{MemberID: m.joined.MemberID, Reason: new(strings.Repeat("why ", 25))})
	}
	response, err := rig.Request(second.Addr, removal)
	rig.Check(t, err)
	left := response.(*kmsg.LeaveGroupResponse)
	if len(left.Members) != len(members) || slices.ContainsFunc(left.Members, func(m kmsg.LeaveGroupResponseMember) bool { return m.ErrorCode != 0 }) {
		t.Errorf("an operator could not remove every member: error code %d", left.ErrorCode)
	}
}

// awaitCoordinator gives the broker that serves the large group.
func awaitCoordinator(t *testing.T, c *rig.Cluster, ask *rig.Broker) (coordinator *rig.Broker) {
	rig.Eventually(t, "a coordinator", func() error {
		response, err := rig.Request(ask.Addr, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: largeGroup})
		if err != nil {
			return err
		}
		found := response.(*kmsg.FindCoordinatorResponse)
		if found.ErrorCode != 0 {
			return kerr.ErrorForCode(found.ErrorCode)
		}
		coordinator = c.Broker(found.NodeID)
		if response, err = rig.Request(coordinator.Addr, &kmsg.OffsetFetchRequest{Version: 7, Group: largeGroup}); err != nil {
			return err
		}
		return kerr.ErrorForCode(response.(*kmsg.OffsetFetchResponse).ErrorCode)
	})
	return coordinator
}

// member is a classic consumer that takes each step when it is told to.
type member struct {
	conn   net.Conn
	topics []string
	joined kmsg.JoinGroupResponse
}

func (m *member) ask(request kmsg.Request, response kmsg.Response) error {
	if _, err := m.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("consumer")).AppendRequest(nil, request, 1)); err != nil {
		return err
	}
	frame, err := wire.ReadFrame(m.conn, math.MaxInt32)
	if err != nil {
		return err
	}
	response.SetVersion(request.GetVersion())
	_, err = wire.ParseResponse(frame.B, response)
	return err
}

func (m *member) join() error {
	request := joinRequest(largeGroup, (&kmsg.ConsumerMemberMetadata{Topics: m.topics}).AppendTo(nil))
	request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: "cooperative-sticky", Metadata: request.Protocols[0].Metadata})
	request.MemberID = m.joined.MemberID
	m.joined = kmsg.JoinGroupResponse{}
	if err := m.ask(request, &m.joined); err != nil {
		return err
	}
	return kerr.ErrorForCode(m.joined.ErrorCode)
}

func (m *member) rebalance() error {
	if err := m.join(); err != nil {
		return fmt.Errorf("join: %w", err)
	}
	var dealt []kmsg.SyncGroupRequestGroupAssignment
	for _, other := range m.joined.Members {
		dealt = append(dealt, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.MemberID, MemberAssignment: assignmentFor(other.MemberID)})
	}
	return m.sync(dealt)
}

func (m *member) sync(dealt []kmsg.SyncGroupRequestGroupAssignment) error {
	var response kmsg.SyncGroupResponse
	request := &kmsg.SyncGroupRequest{Version: 4, Group: largeGroup, Generation: m.joined.Generation, MemberID: m.joined.MemberID, GroupAssignment: dealt}
	if err := m.ask(request, &response); err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	if !bytes.Equal(response.MemberAssignment, assignmentFor(m.joined.MemberID)) {
		return fmt.Errorf("sync: error code %d, and an assignment of %d bytes that is not the member's", response.ErrorCode, len(response.MemberAssignment))
	}
	return nil
}

// assignmentFor is the member's own, and as long as one with a partition of each of 30 topics.
func assignmentFor(memberID string) []byte { return bytes.Repeat([]byte(memberID), 30) }
