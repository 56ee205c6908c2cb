//go:build integration

package limits

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// All limits are at their defaults. Each join comes on a connection of its own, which is then closed.
func TestLargeJoinsAreRefusedBeforeTheyFillTheBroker(t *testing.T) {
	t.Parallel()
	for setting, groupOf := range map[string]func(int) string{
		"group.max.bytes":         func(int) string { return "flood" },
		"broker.max.member.bytes": func(i int) string { return fmt.Sprint("flood-", i) },
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			c := rig.StartTroupe(t, rig.TroupeConfig{})
			b := c.Broker(1)
			c.CreateTopic("orders", 1, 1)
			rig.Check(t, produce(b.Addr, "orders", batchOf(batch.None, 1, nil)))
			consumes := func(group string) {
				t.Helper()
				client := connect(t, c, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"))
				rig.Check(t, client.PollFetches(bounded(t)).Err())
				rig.Check(t, client.CommitUncommittedOffsets(bounded(t)))
				client.Close()
			}
			consumes("before")

			metadata, admitted := make([]byte, 900_000), map[string]string{}
			for i := range 800 {
				if id, err := joinAndHangUp(t, b, groupOf(i), metadata); err == nil {
					admitted[id] = groupOf(i)
				} else if !errors.Is(err, kerr.GroupMaxSizeReached) {
					t.Fatalf("join %d: %v", i, err)
				}
			}
			b.AwaitLog("limit=" + setting)
			peak := peakMemory(t, b)
			t.Logf("%d joins were admitted, and resident memory peaked at %d MB", len(admitted), peak/1e6)
			if len(admitted) < 50 || peak >= 400e6 {
				t.Error("want at least 50 joins, in under 400 MB")
			}
			rig.Check(t, produce(b.Addr, "orders", batchOf(batch.None, 1, nil)))
			consumes("before")
			consumes("after")

			for id, group := range admitted {
				left, err := rig.Request(b.Addr, &kmsg.LeaveGroupRequest{Version: 2, Group: group, MemberID: id})
				rig.Check(t, err)
				rig.Check(t, kerr.ErrorForCode(left.(*kmsg.LeaveGroupResponse).ErrorCode))
			}
			for i := range len(admitted) * 9 / 10 {
				if _, err := joinAndHangUp(t, b, groupOf(i), metadata); err != nil {
					t.Fatalf("join %d, after the members had left: %v", i, err)
				}
			}
		})
	}
}

// joinAndHangUp gives the ID of a new member once the coordinator has it, or the refusal.
func joinAndHangUp(t *testing.T, b *rig.Broker, group string, metadata []byte) (string, error) {
	request := joinRequest(group, metadata)
	response, err := rig.Request(b.Addr, request)
	rig.Check(t, err)
	invited := response.(*kmsg.JoinGroupResponse)
	if invited.ErrorCode != kerr.MemberIDRequired.Code {
		return "", kerr.ErrorForCode(invited.ErrorCode)
	}
	request.MemberID = invited.MemberID
	conn := dial(t, b.Addr)
	_, err = conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("rig")).AppendRequest(nil, request, 1))
	rig.Check(t, err)
	defer func() { rig.Check(t, conn.Close()) }()
	rig.Eventually(t, "the member to be known", func() error {
		// Only a member is told that its generation is wrong.
		beat, err := rig.Request(b.Addr, &kmsg.HeartbeatRequest{Group: group, MemberID: request.MemberID, Generation: -1})
		if err != nil || beat.(*kmsg.HeartbeatResponse).ErrorCode == kerr.IllegalGeneration.Code {
			return err
		}
		return fmt.Errorf("its heartbeat got %+v", beat)
	})
	return request.MemberID, nil
}

func joinRequest(group string, metadata []byte) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: group, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: metadata}},
	}
}
