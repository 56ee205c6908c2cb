package partitions_test

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/partitions"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/table"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/actortest"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

const self, other messages.NodeID = 1, 2

var registration = &metadata.Broker{ID: self, Epoch: 7}

// broker is a supervisor on a simulated disk. It also stands in for the controller.
type broker struct {
	*actortest.Kit
	*partitions.Supervisor
	controller controller
	t          *testing.T
	disk       *simdisk.Disk
	fs         vfs.FS
	dir        *datadir.Dir
	stage      *stage.Stage
	log        bytes.Buffer

	view     *metadata.View
	topics   []*metadata.Topic
	removals []metadata.Removal
	readies  int
}

type controller struct {
	peer.Controller
	confirmed []metadata.Removal
	withdrawn []messages.PartitionID
}

// ConfirmRemovals times out, so the orders stay open until the test withdraws them.
func (c *controller) ConfirmRemovals(removals []metadata.Removal, reply func(messages.Code)) {
	c.confirmed = removals
	reply(kerr.RequestTimedOut.Code)
}

func (c *controller) Report(report peer.ReplicaReport, _ func(messages.Code)) {
	if report.Withdraw {
		c.withdrawn = append(c.withdrawn, report.Partition)
	}
}

type idleActor struct{}

func (idleActor) Start(*stage.Context)        {}
func (idleActor) Receive(*stage.Context, any) {}
func (idleActor) Stop(*stage.Context)         {}

func start(t *testing.T, kit *actortest.Kit) *broker {
	b := &broker{Kit: kit, t: t, disk: simdisk.New(1)}
	b.boot()
	t.Cleanup(func() {
		if got := strings.Count(b.log.String(), stage.PanicMessage); got != strings.Count(b.log.String(), `reason=injected`) {
			t.Errorf("an actor panicked by itself:\n%s", &b.log)
		}
	})
	return b
}

func (b *broker) boot() {
	var err error
	b.fs, b.view = b.disk.Mount(), nil
	b.dir, err = datadir.Open(b.fs, "/data", b.Runtime().Uint64)
	b.must(err)
	b.must(b.dir.Bind(self))
	b.stage = stage.New(b.Runtime(), slog.New(slog.NewTextHandler(&b.log, nil)))
	b.Supervisor = partitions.Start(b.stage, partitions.Config{
		Dir: b.dir, FS: b.fs, Store: volume.New(b.fs, volume.Options{}), Space: disk.NewSpaceBudget(),
		Controller:     func() peer.Controller { return &b.controller },
		NewCoordinator: func(coordination.Placement) stage.Actor { return idleActor{} },
		OnReady:        func() { b.readies++ },
	})
}

func (b *broker) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// topic has one partition, which the first of replicas leads.
func topic(name string, id byte, replicas ...messages.NodeID) *metadata.Topic {
	p := &metadata.Partition{Replicas: replicas, ISR: replicas, Leader: replicas[0], MinISR: 1}
	return &metadata.Topic{ID: messages.UUID{id}, Name: name, Config: map[string]string{"retention.ms": "-1"}, Partitions: []*metadata.Partition{p}}
}

func partition(t *metadata.Topic) messages.PartitionID { return messages.PartitionID{Topic: t.ID} }

func removal(t *metadata.Topic, node messages.NodeID) metadata.Removal {
	return metadata.Removal{Node: node, Partition: partition(t), TopicName: t.Name, Sequence: 1}
}

// send hands over a view of topics and b.removals, and reports through applied when it has been acted on.
func (b *broker) send(topics ...*metadata.Topic) (applied *bool) {
	b.topics, applied = topics, new(bool)
	image := metadata.NewImage(metadata.Image{
		Brokers: []*metadata.Broker{registration}, Topics: metadata.NewTopics(topics...), Removals: table.Of(b.removals...),
	})
	if b.view == nil {
		b.view = metadata.NewView(image, self, messages.UUID{}, settings.Default())
	} else {
		b.view = b.view.Next(image)
	}
	b.Apply(b.view, func() { *applied = true })
	return applied
}

func (b *broker) publish(topics ...*metadata.Topic) {
	b.send(topics...)
	b.Settle()
}

func (b *broker) produce(t *metadata.Topic) messages.Appended {
	b.t.Helper()
	var builder batch.Builder
	builder.Add(b.Runtime().UnixMilli(), nil, []byte("record"))
	probe := b.Probe()
	b.Replica(partition(t)).Send(&messages.Append{Batch: builder.Build(), LeaderEpoch: messages.AnyEpoch, Reply: actortest.Reply[messages.Appended](probe)})
	return actortest.Expect[messages.Appended](probe)
}

// expectOffset appends a record, and so finds out how many the log held.
func (b *broker) expectOffset(t *metadata.Topic, want int64) {
	b.t.Helper()
	if got := b.produce(t); got.Code != 0 || got.BaseOffset != want {
		b.t.Fatalf("an append to %s gave %+v, want offset %d", t.Name, got, want)
	}
}

func (b *broker) expectFolders(want ...*metadata.Topic) {
	b.t.Helper()
	folders, err := b.dir.Partitions()
	b.must(err)
	if !slices.EqualFunc(folders, want, func(f datadir.Folder, t *metadata.Topic) bool { return f.ID == partition(t) }) {
		b.t.Fatalf("the folders are %v, want those of %d topics", folders, len(want))
	}
}

// tree lists the actors as "parent/name", in order of name.
func (b *broker) tree() string {
	var names []string
	for _, ref := range b.stage.Actors() {
		names = append(names, ref.Status().Parent+"/"+ref.Name())
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func (b *broker) panicSupervisor() { b.stage.Actors()[0].Do(func() { panic("injected") }) }

// stop stops in good order, and gives what RecordStop says.
func (b *broker) stop() error {
	b.t.Helper()
	stopped := false
	b.Stop(func() { stopped = true })
	b.Until(time.Second, func() bool { return stopped })
	err := b.RecordStop()
	b.must(b.dir.Close())
	if left := b.tree(); left != "" || b.disk.OpenFiles() > 0 {
		b.t.Fatalf("after the stop, %d files are open, and the actors are: %s", b.disk.OpenFiles(), left)
	}
	return err
}

// reboot cuts the power, and starts again with the same metadata.
func (b *broker) reboot() {
	b.disk.PowerLoss()
	b.boot()
	b.publish(b.topics...)
}

func explore(t *testing.T, test func(*broker)) {
	actortest.Explore(t, 20, func(t *testing.T, kit *actortest.Kit) { test(start(t, kit)) })
}
