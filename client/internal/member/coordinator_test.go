package member

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

const heartbeatInterval = 3 * time.Second

var (
	cooperative = &Assignor{Name: "cooperative-sticky", Assign: assign.CooperativeSticky, Cooperative: true}
	eager       = &Assignor{Name: "range", Assign: assign.Range}
)

// script is a member on a fake clock. The test plays both its coordinator and its consumer. A fake broker
// serves the metadata of topic "t", which has four partitions.
type script struct {
	*Member
	t        *testing.T
	network  kfake.VirtualNetwork
	broker   *kfake.Cluster
	requests chan *request
}

// request is one that the member has sent to its coordinator, and that waits for the test's answer.
type request struct {
	kmsg.Request
	s        *script
	response chan kmsg.Response
}

// play runs a test with a consumer that is inside its first poll. A nil Assignor means KIP-848.
func play(t *testing.T, config Config, test func(*script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{t: t, requests: make(chan *request, 100)}
		s.broker = kfake.MustCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(s.network.Listen), kfake.SeedTopics(4, "t"))
		defer s.broker.Close()
		config.Logger = slog.New(slog.DiscardHandler)
		config.Cluster = cluster.New(cluster.Config{
			Seeds: func(context.Context) ([]string, error) { return s.broker.ListenAddrs(), nil }, Dial: s.dial, Logger: config.Logger,
			DialTimeout: time.Second, RequestTimeout: 30 * time.Second, MetadataMaxAge: time.Minute, MaxResponseBytes: 1 << 20,
			MinBackoff: 50 * time.Millisecond, MaxBackoff: time.Second,
		})
		defer config.Cluster.Close()
		config.Group, config.Topics, config.Wake = "g", []string{"t"}, func() {}
		config.SessionTimeout, config.HeartbeatInterval, config.PollTimeout = 24*time.Second, heartbeatInterval, 10*time.Second
		s.Member = New(config)
		defer s.Close(t.Context())
		s.expectSilence(time.Second) // A member joins only once its consumer polls.
		s.Poll()
		s.expectChange("nothing").Done()
		test(s)
	})
}

var scriptedKeys = []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat, kmsg.OffsetCommit}

func (s *script) dial(ctx context.Context, network, address string) (net.Conn, error) {
	broker, err := s.network.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go s.intercept(far, broker)
	return near, nil
}

// intercept serves a connection's requests one at a time, as a broker does. Those with scriptedKeys go to
// the test, and the others to the fake broker. A write that fails shows in the next read.
func (s *script) intercept(member, broker net.Conn) {
	defer func() { _ = errors.Join(member.Close(), broker.Close()) }()
	for frame := readFrame(member); frame != nil; frame = readFrame(member) {
		header := kbin.Reader{Src: frame}
		key, version, id, _ := kmsg.Key(header.Int16()), header.Int16(), header.Int32(), header.NullableString()
		if !slices.Contains(scriptedKeys, key) {
			_, _ = broker.Write(kbin.AppendBytes(nil, frame))
			_, _ = member.Write(kbin.AppendBytes(nil, readFrame(broker)))
			continue
		}
		r, answer := &request{key.Request(), s, make(chan kmsg.Response, 1)}, kbin.AppendInt32(nil, id)
		r.SetVersion(version)
		if r.IsFlexible() {
			kmsg.SkipTags(&header)
			answer = append(answer, 0)
		}
		if err := r.ReadFrom(header.Src); err != nil {
			s.t.Error(err)
		}
		s.requests <- r
		select {
		case response := <-r.response:
			_, _ = member.Write(kbin.AppendBytes(nil, response.AppendTo(answer)))
		case <-s.t.Context().Done():
			return
		}
	}
}

// readFrame returns nil once the connection has ended.
func readFrame(conn net.Conn) []byte {
	var size uint32
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return nil
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil
	}
	return frame
}

// String is how tests name a request. A member is "ID/GENERATION", and lists are partitions of "t".
func (r *request) String() string {
	var owned []int32
	switch q := r.Request.(type) {
	case *kmsg.JoinGroupRequest:
		member, _ := parseSubscription(kmsg.JoinGroupResponseMember{ProtocolMetadata: q.Protocols[0].Metadata})
		return fmt.Sprintf("Join %s/%d owning %v", q.MemberID, member.Generation, member.Owned["t"])
	case *kmsg.SyncGroupRequest:
		text := fmt.Sprintf("Sync %s/%d", q.MemberID, q.Generation)
		for _, a := range q.GroupAssignment {
			partitions, _ := parseAssignment(a.MemberAssignment)
			text += fmt.Sprintf(" %s=%v", a.MemberID, numbers(partitions))
		}
		return text
	case *kmsg.HeartbeatRequest:
		return fmt.Sprintf("Heartbeat %s/%d", q.MemberID, q.Generation)
	case *kmsg.LeaveGroupRequest:
		return "Leave " + q.Members[0].MemberID
	case *kmsg.OffsetCommitRequest:
		return fmt.Sprintf("Commit %s/%d", q.MemberID, q.Generation)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		for _, topic := range q.Topics {
			owned = append(owned, topic.Partitions...)
		}
		slices.Sort(owned)
		return fmt.Sprintf("epoch %d owning %v", q.MemberEpoch, owned)
	}
	return kmsg.NameForKey(r.Key())
}

func numbers(partitions []fetch.Partition) (all []int32) {
	for _, p := range partitions {
		all = append(all, p.Partition)
	}
	return all
}

// expect lets up to 10 s pass for the next request, which must be want.
func (s *script) expect(want string) *request {
	s.t.Helper()
	select {
	case r := <-s.requests:
		if r.String() != want {
			s.t.Fatalf("the member sent %q, want %q", r, want)
		}
		return r
	case <-time.After(10 * time.Second):
		s.t.Fatalf("the member sent nothing, want %q", want)
		return nil
	}
}

// expectSilence moves the clock, and fails if a request comes meanwhile.
func (s *script) expectSilence(d time.Duration) {
	s.t.Helper()
	select {
	case r := <-s.requests:
		s.t.Fatalf("the member sent %q, want nothing", r)
	case <-time.After(d):
	}
}

// expectChange takes what the member offers its consumer. The caller says when it is Done.
func (s *script) expectChange(want string) *Change {
	s.t.Helper()
	synctest.Wait()
	change, err := s.Take()
	got := "nothing"
	switch {
	case change == nil:
		got = fmt.Sprint("no change: ", err)
	case change.Lost:
		got = "lost"
	case change.Assign != nil:
		got = fmt.Sprint("assign ", numbers(change.Assign))
	case change.Revoke != nil:
		got = fmt.Sprint("revoke ", numbers(change.Revoke))
	}
	if got != want {
		s.t.Fatalf("the consumer was offered %q, want %q", got, want)
	}
	return change
}

// expectReport checks that no change is offered, and that the consumer is told of want, which may be nil.
func (s *script) expectReport(want error) {
	s.t.Helper()
	synctest.Wait()
	if change, err := s.Take(); change != nil || !errors.Is(err, want) {
		s.t.Fatalf("the consumer got the change %+v and the error %v, want only the error %v", change, err, want)
	}
}

func (r *request) send(response kmsg.Response) {
	response.SetVersion(r.GetVersion())
	r.response <- response
	synctest.Wait()
}

func (r *request) accept() { r.refuse(&kerr.Error{}) }

func (r *request) refuse(err *kerr.Error) {
	response := r.ResponseKind()
	switch a := response.(type) {
	case *kmsg.JoinGroupResponse:
		a.ErrorCode, a.MemberID = err.Code, "m"
	case *kmsg.SyncGroupResponse:
		a.ErrorCode = err.Code
	case *kmsg.HeartbeatResponse:
		a.ErrorCode = err.Code
	case *kmsg.ConsumerGroupHeartbeatResponse:
		a.ErrorCode = err.Code
	case *kmsg.OffsetCommitResponse:
		a.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: "t", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: err.Code}}}}
	}
	r.send(response)
}

// admit answers a JoinGroup, for a group that another member leads.
func (r *request) admit(generation int32) {
	r.send(&kmsg.JoinGroupResponse{MemberID: "m", Generation: generation, LeaderID: "other"})
}

// assign answers a SyncGroup.
func (r *request) assign(partitions ...int32) {
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: partitions}}}
	r.send(&kmsg.SyncGroupResponse{MemberAssignment: assignment.AppendTo(nil)})
}

// target answers a ConsumerGroupHeartbeat.
func (r *request) target(epoch int32, partitions ...int32) {
	r.send(&kmsg.ConsumerGroupHeartbeatResponse{
		MemberID: new("m"), MemberEpoch: epoch, HeartbeatIntervalMillis: cluster.Millis(heartbeatInterval),
		Assignment: &kmsg.ConsumerGroupHeartbeatResponseAssignment{Topics: []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{
			{TopicID: r.s.broker.TopicInfo("t").TopicID, Partitions: partitions},
		}},
	})
}

// join takes a new member, under either protocol, to generation 1 with partitions 0 and 1.
func (s *script) join() {
	s.t.Helper()
	if s.config.Assignor == nil {
		s.expect("epoch 0 owning []").target(1, 0, 1)
		s.expectChange("assign [0 1]").Done()
		s.expect("epoch 1 owning [0 1]").target(1, 0, 1)
		return
	}
	s.expect("Join /-1 owning []").refuse(kerr.MemberIDRequired)
	s.expect("Join m/-1 owning []").admit(1)
	s.expect("Sync m/1").assign(0, 1)
	s.expectChange("assign [0 1]").Done()
}

// commit starts a commit in the current session.
func (s *script) commit() <-chan error {
	result, session := make(chan error, 1), s.Session()
	go func() { result <- s.commitIn(session) }()
	return result
}

func (s *script) commitIn(session *Session) error {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	return s.Commit(ctx, session, map[fetch.Partition]Commit{{Topic: "t"}: {}})
}

func (s *script) expectError(got, want error) {
	s.t.Helper()
	if !errors.Is(got, want) {
		s.t.Fatalf("got the error %v, want %v", got, want)
	}
}
