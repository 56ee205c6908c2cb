package txn_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal/journaltest"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// scene is a real coordinator actor on a replica in memory and a virtual clock. The
// test plays the clients, the partitions' leaders and the controller.
type scene struct {
	t       *testing.T
	kit     *actortest.Kit
	stage   *stage.Stage
	replica *journaltest.Replica
	ref     *stage.Ref
	epoch   int32
	logs    bytes.Buffer

	view   *metadata.View
	static map[string]string
	topics map[string]*metadata.Topic
	lives  byte

	nextID       int64
	noController bool
	// silent leaders answer nothing, and refusing ones answer with a code.
	silent   map[messages.NodeID]bool
	refusing map[messages.NodeID]messages.Code

	output     []string
	unanswered int
}

func newScene(t *testing.T) *scene {
	s := &scene{
		t: t, kit: actortest.New(t), replica: new(journaltest.Replica), nextID: 100,
		static: map[string]string{}, topics: map[string]*metadata.Topic{},
		silent: map[messages.NodeID]bool{}, refusing: map[messages.NodeID]messages.Code{},
	}
	s.stage = stage.New(s.kit.Runtime(), slog.New(slog.NewTextHandler(&s.logs, nil)))
	s.setTopic("orders", 3)
	s.setTopic(coordination.Groups.Topic, 2)
	s.setTopic(coordination.Transactions.Topic, 1)
	s.spawn()
	t.Cleanup(func() {
		s.ref.Stop(nil)
		s.kit.Settle()
		if s.unanswered != 0 {
			t.Errorf("%d requests were never answered", s.unanswered)
		}
		if logs := s.logs.String(); strings.Contains(logs, stage.PanicMessage) || strings.Contains(logs, stage.FailureMessage) {
			t.Errorf("the coordinator failed:\n%s", logs)
		}
	})
	return s
}

func (s *scene) spawn() {
	config := txn.Config{
		Placement:    coordination.Placement{Kind: coordination.Transactions, LeaderEpoch: s.epoch, Replica: s.replica, View: s.currentView},
		WriteMarkers: s.writeMarkers,
		NewProducerID: func(reply func(int64, bool)) {
			if s.noController {
				reply(-1, false)
				return
			}
			s.nextID++
			reply(s.nextID-1, true)
		},
	}
	s.ref = s.stage.Spawn("txn 0", func() stage.Actor { return txn.New(config) })
	s.kit.Settle()
}

// failover loses what has not committed, compacts the rest, and starts a new coordinator.
func (s *scene) failover(edit func()) {
	s.ref.Stop(nil)
	s.kit.Settle()
	s.replica.LoseUncommitted()
	s.replica.Refuse = 0
	s.replica.Release()
	edit()
	s.compact()
	s.epoch++
	s.spawn()
}

func (s *scene) compact() {
	if err := s.replica.Compact(); err != nil {
		s.t.Fatal(err)
	}
}

// setTopic makes a topic afresh, or with no partitions deletes it. Partitions 0 and
// 2 are on broker 1, and partition 1 on broker 2.
func (s *scene) setTopic(name string, partitions int) {
	s.lives++
	topic := &metadata.Topic{ID: messages.UUID{s.lives}, Name: name}
	for i := range partitions {
		topic.Partitions = append(topic.Partitions, &metadata.Partition{Leader: messages.NodeID(1 + i%2)})
	}
	s.topics[name] = topic
	if partitions == 0 {
		delete(s.topics, name)
	}
	s.publish()
}

func (s *scene) publish() {
	image := metadata.NewImage(metadata.Image{Topics: metadata.NewTopics(slices.Collect(maps.Values(s.topics))...)})
	s.view = metadata.NewView(image, 1, messages.UUID{1}, settings.Must(maps.Clone(s.static)))
}

func (s *scene) currentView() *metadata.View { return s.view }

func (s *scene) say(format string, args ...any) {
	s.output = append(s.output, "    "+strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (s *scene) writeMarkers(leader messages.NodeID, request *peer.WriteMarkers, reply func([]messages.Code)) {
	var targets []string
	for _, target := range request.Targets {
		name := messages.PartitionName(s.view.TopicByID(target.Partition.Topic).Name, target.Partition.Index)
		if target.LeaderEpoch > 0 {
			name += fmt.Sprintf("(epoch %d)", target.LeaderEpoch)
		}
		targets = append(targets, name)
	}
	s.say("broker %d gets %s by %d/%d stamped %v for %s", leader, map[bool]string{true: "commit", false: "abort"}[request.Commit],
		request.ProducerID, request.ProducerEpoch, request.Position, strings.Join(targets, " "))
	if !s.silent[leader] {
		reply(slices.Repeat([]messages.Code{s.refusing[leader]}, len(targets)))
	}
}

// The scene is the [txn.Broker] of a broker that has only the coordinator.
func (s *scene) Coordinator(*coordination.Kind, int32) messages.Mailbox { return s.ref }
func (*scene) Replica(messages.PartitionID) messages.Mailbox            { return nil }

// call sends a request and shows its response. Both go through their wire form, so
// each has only what its version can carry.
func call[R kmsg.Response](s *scene, name string, request kmsg.Request, show func(R) string) {
	decoded := kmsg.RequestForKey(request.Key())
	decoded.SetVersion(request.GetVersion())
	if err := decoded.ReadFrom(request.AppendTo(nil)); err != nil {
		s.t.Fatal(err)
	}
	s.unanswered++
	s.ref.Send(&coordination.Call{Request: decoded, Refusal: kafkaapi.Refusal, Reply: func(response kmsg.Response) {
		s.unanswered--
		if response == nil {
			s.say("%s: %s", name, kerr.NotCoordinator.Message)
			return
		}
		received := request.ResponseKind()
		if err := received.ReadFrom(response.AppendTo(nil)); err != nil {
			s.t.Errorf("the response to %+v: %v", request, err)
		}
		s.say("%s: %s", name, show(received.(R)))
	}})
}
