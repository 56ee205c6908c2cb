package group_test

import (
	"bytes"
	"log/slog"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group"
	"github.com/troupe-mq/troupe/actors/journal/journaltest"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// fixture is a real coordinator actor on a replica in memory and a virtual clock.
type fixture struct {
	t       testing.TB
	kit     *actortest.Kit
	stage   *stage.Stage
	replica *journaltest.Replica
	ref     *stage.Ref
	view    *metadata.View
	memory  *group.Memory
	logs    bytes.Buffer

	static map[string]string
	topics map[string]*metadata.Topic
	// names has every topic that there ever was.
	names map[messages.UUID]string
	// unanswered counts calls.
	unanswered int
	// unencoded is for requests that kmsg reads but will not write.
	unencoded bool
}

func newFixture(t testing.TB, kit *actortest.Kit) *fixture {
	f := &fixture{
		t: t, kit: kit, replica: new(journaltest.Replica), memory: new(group.Memory),
		static: map[string]string{}, topics: map[string]*metadata.Topic{}, names: map[messages.UUID]string{},
	}
	f.stage = stage.New(kit.Runtime(), slog.New(slog.NewTextHandler(&f.logs, nil)))
	f.setTopic("orders", 4)
	f.failover()
	t.Cleanup(func() {
		f.ref.Stop(nil)
		kit.Settle()
		if members, offsets := f.memory.Used(); members != 0 || offsets != 0 {
			t.Errorf("with no coordinator, %d bytes of members and %d of offsets are counted", members, offsets)
		}
		if f.unanswered != 0 {
			t.Errorf("%d calls were never answered", f.unanswered)
		}
		if logs := f.logs.String(); strings.Contains(logs, stage.PanicMessage) || strings.Contains(logs, stage.FailureMessage) {
			t.Errorf("the coordinator failed:\n%s", logs)
		}
	})
	return f
}

// failover puts a new coordinator on the same log.
func (f *fixture) failover() {
	if f.ref != nil {
		f.ref.Stop(nil)
		f.kit.Settle()
	}
	f.ref = f.stage.Spawn("group 0", func() stage.Actor {
		placement := coordination.Placement{Kind: coordination.Groups, Replica: f.replica, View: func() *metadata.View { return f.view }}
		return group.New(group.Config{Placement: placement, Memory: f.memory})
	})
	f.kit.Settle()
}

// setTopic makes or grows a topic, or with no partitions deletes it.
func (f *fixture) setTopic(name string, partitions int) {
	topic := &metadata.Topic{ID: messages.UUID{byte(len(f.names) + 1)}, Name: name}
	if old := f.topics[name]; old != nil {
		topic.ID = old.ID
	}
	for range partitions {
		topic.Partitions = append(topic.Partitions, new(metadata.Partition))
	}
	f.topics[name], f.names[topic.ID] = topic, name
	if partitions == 0 {
		delete(f.topics, name)
	}
	f.publish()
	if partitions == 0 {
		f.ref.Send(coordination.TopicsDeleted{Names: []string{name}})
	}
}

func (f *fixture) publish() {
	var image metadata.Image
	for _, topic := range f.topics {
		image.Topics = image.Topics.With(topic)
	}
	f.view = metadata.NewView(metadata.NewImage(image), 1, messages.UUID{1}, settings.Must(maps.Clone(f.static)))
}

// call sends a request and gives its response, or nil, to reply. Both go through
// their wire form, so each has only what its version can carry.
func (f *fixture) call(client string, request kmsg.Request, reply func(kmsg.Response)) {
	decoded, size := request, 0
	if !f.unencoded {
		decoded = kmsg.RequestForKey(request.Key())
		decoded.SetVersion(request.GetVersion())
		body := request.AppendTo(nil)
		size = len(body)
		if err := decoded.ReadFrom(body); err != nil {
			f.t.Fatalf("%T: %v", request, err)
		}
	}
	f.unanswered++
	f.ref.Send(&coordination.Call{Request: decoded, Bytes: size, Refusal: kafkaapi.Refusal, Client: coordination.Client{ID: client, Host: "/host"}, Reply: func(response kmsg.Response) {
		f.unanswered--
		if response == nil {
			reply(nil)
			return
		}
		received := request.ResponseKind()
		if err := received.ReadFrom(response.AppendTo(nil)); err != nil {
			f.t.Errorf("the response to %+v: %v", request, err)
		}
		reply(received)
	}})
}

// ask is call for a request that needs no time.
func ask[R kmsg.Response](f *fixture, request kmsg.Request) R {
	f.t.Helper()
	var response kmsg.Response
	f.call("tool", request, func(r kmsg.Response) { response = r })
	f.kit.Settle()
	if response == nil {
		f.t.Fatalf("no response to %+v", request)
	}
	return response.(R)
}
