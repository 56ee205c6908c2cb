package replica_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/actortest"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

const (
	self    = 1
	logDir  = "/data/orders-0"
	segment = logDir + "/00000000000000000000.log"
	maxLag  = 30 * time.Second
)

var partitionID = messages.PartitionID{Topic: messages.UUID{7}}

type nodes = []messages.NodeID

// broker is broker 1 of three, with one replica on it. The test plays the
// controller, the fetcher, the other brokers and the clients.
type broker struct {
	*actortest.Kit
	t     *testing.T
	disk  *simdisk.Disk
	fs    vfs.FS
	space *disk.SpaceBudget
	// watched, if set, is the space budget of the lives to come.
	watched *disk.SpaceBudget
	store   *volume.Volume
	replica *replica.Handle

	brokers   []*metadata.Broker
	partition metadata.Partition
	config    map[string]string
	published metadata.Position
	view      *metadata.View

	reports []report
	// questions are those that the transaction coordinator has yet to answer.
	questions []func(peer.PartitionVerified)
	// position is the last one that the replica gave the fetcher, unless it has left.
	position *messages.Follow
}

type report struct {
	peer.ReplicaReport
	reply func(messages.Code)
}

// start runs a replica of a partition that is assigned to all three brokers.
func start(t *testing.T, leader messages.NodeID, isr nodes, minISR int32) *broker {
	t.Helper()
	b := &broker{Kit: actortest.New(t), t: t, disk: simdisk.New(1), config: map[string]string{"retention.ms": "-1"}}
	b.fs = b.disk.Mount()
	b.store = volume.New(b.fs, volume.Options{})
	for id := range messages.NodeID(3) {
		b.brokers = append(b.brokers, &metadata.Broker{ID: id + 1, Epoch: 10})
	}
	b.partition = metadata.Partition{Replicas: nodes{1, 2, 3}, ISR: isr, Leader: leader, MinISR: minISR}
	b.publish()
	b.replica = replica.Spawn(stage.New(b.Runtime(), b.Logger()), b, "orders", partitionID, datadir.Extent{})
	b.Settle()
	return b
}

func (b *broker) View() *metadata.View { return b.view }

func (b *broker) OpenLog(_ string, _ messages.PartitionID, config storage.Config) (*storage.Log, error) {
	if err := vfs.MkdirAll(b.fs, logDir); err != nil {
		return nil, err
	}
	return storage.Open(b.store, logDir, config, b.Runtime().UnixMilli())
}

func (b *broker) Fetcher(messages.NodeID) messages.Mailbox          { return fetcher{b} }
func (b *broker) ThrottledFetcher(messages.NodeID) messages.Mailbox { return fetcher{b} }

func (b *broker) SpaceBudget() *disk.SpaceBudget {
	b.space = cmp.Or(b.watched, disk.NewSpaceBudget())
	return b.space
}

func (b *broker) Report(r peer.ReplicaReport, reply func(messages.Code)) {
	b.reports = append(b.reports, report{r, reply})
}

type fetcher struct{ *broker }

func (f fetcher) Send(message any) { f.position, _ = message.(*messages.Follow) }

func (b *broker) publish() {
	b.published.Sequence++
	partition := b.partition
	topic := &metadata.Topic{ID: partitionID.Topic, Name: "orders", Config: b.config, Partitions: []*metadata.Partition{&partition}}
	image := metadata.NewImage(metadata.Image{Position: b.published, Brokers: slices.Clone(b.brokers), Topics: metadata.NewTopics(topic)})
	b.view = metadata.NewView(image, self, messages.UUID{}, settings.Default())
	if b.replica != nil {
		b.send(b.view)
	}
}

// commit is a decision of the controller.
func (b *broker) commit(change func(*metadata.Partition)) {
	change(&b.partition)
	b.partition.Epoch++
	b.publish()
}

func (b *broker) setISR(isr ...messages.NodeID) {
	b.commit(func(p *metadata.Partition) { p.ISR = isr })
}

func (b *broker) elect(leader messages.NodeID, isr ...messages.NodeID) {
	b.commit(func(p *metadata.Partition) { p.Leader, p.ISR, p.LeaderEpoch = leader, isr, p.LeaderEpoch+1 })
}

func (b *broker) send(message any) {
	b.replica.Send(message)
	b.Settle()
}

func (b *broker) panicAndRestart() {
	b.replica.Do(func() { panic("injected") })
	b.Advance(time.Second)
}

// nextReport takes the one report that the controller should have by now.
func (b *broker) nextReport() report {
	b.t.Helper()
	if len(b.reports) != 1 {
		b.t.Fatalf("the controller has %d reports, want 1: %+v", len(b.reports), b.reports)
	}
	r := b.reports[0]
	b.reports = nil
	return r
}

func (b *broker) expectProposal(isr ...messages.NodeID) report {
	b.t.Helper()
	r := b.nextReport()
	var got nodes
	for _, member := range r.ISR {
		got = append(got, member.Node)
	}
	if !slices.Equal(got, isr) {
		b.t.Fatalf("proposed %v, want %v", got, isr)
	}
	return r
}

func (b *broker) expectNoReport() {
	b.t.Helper()
	if len(b.reports) != 0 {
		b.t.Fatalf("unexpected report: %+v", b.reports[0])
	}
}

func record(producer *batch.Producer) batch.Batch {
	builder := batch.Builder{Producer: producer}
	builder.Add(1000, nil, []byte("value"))
	return builder.Build()
}

// outcome is the answer to an append, once it has come.
type outcome struct {
	messages.Appended
	answers int
}

func (b *broker) produce(all bool, data batch.Batch) *outcome {
	o := &outcome{}
	b.send(&messages.Append{
		Batch: data, LeaderEpoch: messages.AnyEpoch, WaitForCommit: all, Timeout: time.Minute,
		Reply: func(a messages.Appended) { o.Appended, o.answers = a, o.answers+1 },
	})
	return o
}

func (b *broker) fill(records int) {
	for range records {
		b.produce(false, record(nil))
	}
}

func (b *broker) expectWaiting(o *outcome) {
	b.t.Helper()
	if o.answers != 0 {
		b.t.Fatalf("answered too early: %+v", o)
	}
}

func (b *broker) expectAt(o *outcome, offset int64) {
	b.t.Helper()
	if o.answers != 1 || o.Code != 0 || o.BaseOffset != offset {
		b.t.Fatalf("got %+v, want one success at offset %d", o, offset)
	}
}

func (b *broker) expectError(o *outcome, want *kerr.Error) {
	b.t.Helper()
	if o.answers != 1 || o.Code != want.Code || o.BaseOffset != -1 {
		b.t.Fatalf("got %+v, want one %s with offset -1", o, want.Message)
	}
}

// read gives the answer, and the base offsets of its batches.
func (b *broker) read(request messages.Read) (answer messages.Records, offsets []int64) {
	b.t.Helper()
	p := b.Probe()
	request.MaxBytes, request.Reply = 1<<20, actortest.Reply[messages.Records](p)
	b.send(&request)
	answer = actortest.Expect[messages.Records](p)
	if answer.Lease == nil {
		return answer, nil
	}
	defer answer.Lease.Release()
	data := make([]byte, answer.Lease.Len())
	if _, err := answer.Lease.ReadAt(data, 0); err != nil {
		b.t.Fatal(err)
	}
	for len(data) > 0 {
		first, rest, err := batch.Split(data)
		if err != nil {
			b.t.Fatal(err)
		}
		offsets, data = append(offsets, first.BaseOffset()), rest
	}
	return answer, offsets
}

func consumerRead(offset int64) messages.Read {
	return messages.Read{Offset: offset, LeaderEpoch: messages.AnyEpoch, LastFetchedEpoch: messages.AnyEpoch}
}

func (b *broker) followerRead(node messages.NodeID, offset int64) messages.Read {
	return messages.Read{
		Offset: offset, Isolation: messages.ReadToLogEnd, LeaderEpoch: b.partition.LeaderEpoch, LastFetchedEpoch: messages.AnyEpoch,
		Follower: &messages.Follower{Node: node, BrokerEpoch: b.view.Broker(node).Epoch},
	}
}

// fetch has a follower say that its log ends at offset.
func (b *broker) fetch(node messages.NodeID, offset int64) {
	b.t.Helper()
	if answer, _ := b.read(b.followerRead(node, offset)); answer.Code != 0 {
		b.t.Fatalf("fetch by %d at %d: %s", node, offset, messages.CodeName(answer.Code))
	}
}

func (b *broker) state() messages.ReplicaState {
	p := b.Probe()
	b.send(&messages.Inspect{Reply: actortest.Reply[messages.ReplicaState](p)})
	return actortest.Expect[messages.ReplicaState](p)
}

func (b *broker) expectHighWatermark(want int64) {
	b.t.Helper()
	if got := b.state().HighWatermark; got != want {
		b.t.Fatalf("high watermark %d, want %d", got, want)
	}
}

// answer has the leader answer the replica's standing position.
func (b *broker) answer(fetched messages.Fetched) {
	b.t.Helper()
	if b.position == nil {
		b.t.Fatal("the replica is not fetching")
	}
	fetched.For, b.position = b.position, nil
	b.send(&fetched)
}

// replicate has the leader send one batch for each leader epoch given.
func (b *broker) replicate(highWatermark int64, epochs ...int32) {
	b.t.Helper()
	var data []byte
	for i, epoch := range epochs {
		one := record(nil)
		one.SetBaseOffset(b.position.Offset + int64(i))
		one.SetLeaderEpoch(epoch)
		data = append(data, one...)
	}
	b.answer(messages.Fetched{Batches: data, HighWatermark: highWatermark})
}

func (b *broker) expectPosition(offset int64, lastEpoch int32) {
	b.t.Helper()
	if p := b.position; p == nil || p.Offset != offset || p.LastEpoch != lastEpoch || p.LeaderEpoch != b.partition.LeaderEpoch {
		b.t.Fatalf("fetching at %+v, want offset %d after epoch %d", p, offset, lastEpoch)
	}
}
