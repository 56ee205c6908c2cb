package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestNewGroupsAreRefusedAtTheLimitUntilOneIsDeleted(t *testing.T) {
	c := start(t, 1, testkit.Setting("cluster.max.groups", "1"), testkit.Setting("offsets.topic.num.partitions", "1"))
	c.CreateTopic("t", 1)
	client, ctx := connect(t, c), bounded(t)
	commit := func(group string) error {
		offsets := kadm.Offsets{}
		offsets.AddOffset("t", 0, 0, -1)
		return kadm.NewClient(client).CommitAllOffsets(ctx, group, offsets)
	}
	rig.Check(t, commit("first"))
	wantError(t, "a commit", commit("second"), kerr.PolicyViolation)

	join := must((&kmsg.JoinGroupRequest{Group: "second", SessionTimeoutMillis: 10_000}).RequestWith(ctx, client))(t)
	wantError(t, "a join", kerr.ErrorForCode(join.ErrorCode), kerr.PolicyViolation)
	beat := must((&kmsg.ConsumerGroupHeartbeatRequest{
		Group: "second", MemberID: "m", SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}).RequestWith(ctx, client))(t)
	if beat.ErrorCode != kerr.PolicyViolation.Code || !strings.Contains(*beat.ErrorMessage, "cluster.max.groups") {
		t.Errorf("a heartbeat got %+v", beat)
	}

	rig.Check(t, commit("first"))
	must(kadm.NewClient(client).DeleteGroup(ctx, "first"))(t)
	rig.Check(t, commit("second"))
}

func TestNewTransactionalIDsAndProducersAreRefusedAtTheLimit(t *testing.T) {
	c := start(t, 1, testkit.Setting("cluster.max.transactional.ids", "1"), testkit.Setting("transaction.state.log.num.partitions", "1"),
		testkit.Setting("partition.max.producer.ids", "1"))
	c.CreateTopic("t", 1)
	ctx := bounded(t)
	claim := func(id string) error {
		_, _, err := connect(t, c, kgo.TransactionalID(id)).ProducerID(ctx)
		return err
	}
	rig.Check(t, claim("first"))
	wantError(t, "another ID", claim("second"), kerr.PolicyViolation)
	rig.Check(t, claim("first"))

	known := connect(t, c)
	write(t, known, "t", 0, "a")
	if err := connect(t, c).ProduceSync(ctx, &kgo.Record{Topic: "t"}).FirstErr(); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("another producer got %v", err)
	}
	write(t, known, "t", 0, "b")
}
