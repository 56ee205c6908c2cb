package kafkaapi

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire"
)

const testListener = "PLAINTEXT"

// backend is broker 1 of a cluster in which broker 2 is up and broker 3 is fenced.
type backend struct {
	t      testing.TB
	view   atomic.Pointer[metadata.View]
	leases atomic.Int64

	mu           sync.Mutex
	replicas     map[messages.PartitionID]messages.Mailbox
	coordinators map[int32]messages.Mailbox
	// admins and allocations are the requests that the controller has yet to answer.
	admins      []adminCall
	allocations []func(int64, int32, messages.Code)
}

type adminCall struct {
	request kmsg.Request
	timeout time.Duration
	reply   func(kmsg.Response, messages.Code)
}

func newBackend(t testing.TB, static map[string]string) *backend {
	b := &backend{t: t, replicas: map[messages.PartitionID]messages.Mailbox{}, coordinators: map[int32]messages.Mailbox{}}
	image := metadata.Image{ClusterID: "cluster", Controller: 2}
	for i, host := range []string{"one", "two", "three"} {
		image.Brokers = append(image.Brokers, &metadata.Broker{
			ID: int32(i + 1), Epoch: 1, Fenced: host == "three", Endpoints: []metadata.Endpoint{{Listener: testListener, Host: host, Port: 9092}},
		})
	}
	b.view.Store(metadata.NewView(metadata.NewImage(image), 1, messages.UUID{}, settings.Must(static)))
	t.Cleanup(func() {
		if n := b.leases.Load(); n != 0 {
			t.Errorf("%d leases were not released", n)
		}
	})
	return b
}

// addTopic makes a partition for each leader given, with a replica here if that is 1.
func (b *backend) addTopic(name string, config map[string]string, leaders ...messages.NodeID) (logs []*fakeReplica) {
	b.mu.Lock()
	defer b.mu.Unlock()
	view := b.View()
	topic := &metadata.Topic{ID: messages.UUID{byte(view.Topics.Len() + 1)}, Name: name, Config: config}
	for i, leader := range leaders {
		topic.Partitions = append(topic.Partitions, &metadata.Partition{Replicas: []int32{1, 2, 3}, ISR: []int32{1, 2}, Leader: leader, LeaderEpoch: 4})
		logs = append(logs, &fakeReplica{backend: b})
		if leader == 1 {
			b.replicas[messages.PartitionID{Topic: topic.ID, Index: int32(i)}] = logs[i]
		}
	}
	image := *view.Image
	image.Topics = image.Topics.With(topic)
	b.view.Store(view.Next(metadata.NewImage(image)))
	return logs
}

func (b *backend) View() *metadata.View        { return b.view.Load() }
func (b *backend) Controller() peer.Controller { return b }
func (*backend) DiskState() metadata.DiskState { return metadata.DiskSound }

func (*backend) DiskSpace() (string, int64, int64, error) { return "/data", 1000, 400, nil }

func (b *backend) Replica(id messages.PartitionID) messages.Mailbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.replicas[id]
}

func (b *backend) Coordinator(kind *coordination.Kind, index int32) messages.Mailbox {
	if kind != coordination.Groups {
		return nil
	}
	return b.coordinators[index]
}

func (b *backend) Admin(request kmsg.Request, timeout time.Duration, reply func(kmsg.Response, messages.Code)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.admins = append(b.admins, adminCall{request, timeout, reply})
}

func (b *backend) AllocateProducerIDs(reply func(int64, int32, messages.Code)) {
	b.allocations = append(b.allocations, reply)
}

func (*backend) Report(peer.ReplicaReport, func(messages.Code))          { panic("not the gateway's") }
func (*backend) ConfirmRemovals([]metadata.Removal, func(messages.Code)) { panic("not the gateway's") }

type mailboxFunc func(message any)

func (f mailboxFunc) Send(message any) { f(message) }

// fakeReplica is a log whose batches take one offset each.
type fakeReplica struct {
	backend *backend

	mu      sync.Mutex
	batches [][]byte
	// lag is how far the high watermark is behind the log end.
	lag     int64
	watches []*messages.Watch
	reads   []messages.Read
	// While hold is set, messages queue up unhandled.
	hold bool
	held []any
	// inFiles puts leases in real files, which are cut to half if short is set.
	inFiles, short bool
	// edit, if set, has the last word on the answer to a Read.
	edit func(*messages.Records)
}

func (r *fakeReplica) Send(message any) {
	r.mu.Lock()
	if r.hold {
		r.held = append(r.held, message)
		r.mu.Unlock()
		return
	}
	var after func()
	switch m := message.(type) {
	case *messages.Append:
		r.batches = append(r.batches, bytes.Clone(m.Batch))
		m.ReleaseBuffer()
		offset := int64(len(r.batches) - 1)
		after = func() { m.Reply.Send(messages.Appended{BaseOffset: offset, LogAppendTime: -1}); r.wake() }
	case *messages.Read:
		records := r.read(m)
		after = func() { m.Reply.Send(records) }
	case *messages.FindOffset:
		after = func() {
			m.Reply.Send(messages.FoundOffset{Offset: 7, Timestamp: m.Timestamp, LeaderEpoch: m.LeaderEpoch})
		}
	case *messages.FindEpochEnd:
		after = func() {
			m.Reply.Send(messages.FoundEpochEnd{EpochEnd: messages.EpochEnd{Epoch: m.Epoch, EndOffset: 7}})
		}
	case *messages.DeleteRecords:
		after = func() { m.Reply.Send(messages.DeletedRecords{LowWatermark: m.Offset}) }
	case *messages.Inspect:
		after = func() { m.Reply.Send(messages.ReplicaState{SizeBytes: 123}) }
	}
	r.mu.Unlock()
	after()
}

func (r *fakeReplica) read(m *messages.Read) messages.Records {
	r.reads = append(r.reads, *m)
	end := int64(len(r.batches))
	records := messages.Records{HighWatermark: end - r.lag, LastStableOffset: end - r.lag, LogEndOffset: end}
	if m.Offset < 0 || m.Offset > end {
		records.Code = kerr.OffsetOutOfRange.Code
		return records
	}
	if m.Isolation != messages.ReadToLogEnd {
		end -= r.lag
	}
	var data []byte
	for _, b := range r.batches[min(m.Offset, end):end] {
		records.More = len(data)+len(b) > int(m.MaxBytes) && (data != nil || !m.AtLeastOne)
		if records.More {
			break
		}
		data = append(data, b...)
	}
	if data != nil {
		records.Lease = r.lease(data)
	}
	if m.Watch != nil && m.Watch.Park() {
		r.watches = append(r.watches, m.Watch)
	}
	if r.edit != nil {
		r.edit(&records)
	}
	return records
}

// change edits the replica, and wakes its readers.
func (r *fakeReplica) change(edit func()) {
	r.with(edit)
	r.wake()
}

func (r *fakeReplica) with(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *fakeReplica) add(batches ...[]byte) {
	r.change(func() { r.batches = append(r.batches, batches...) })
}

func (r *fakeReplica) wake() {
	var watches []*messages.Watch
	r.with(func() { watches, r.watches = r.watches, nil })
	for _, watch := range watches {
		watch.Fire()
	}
}

func (r *fakeReplica) release() {
	var held []any
	r.with(func() { held, r.held, r.hold = r.held, nil, false })
	for _, message := range held {
		r.Send(message)
	}
}

func (r *fakeReplica) heldCount() (n int) {
	r.with(func() { n = len(r.held) })
	return n
}

type fakeLease struct {
	io.ReaderAt
	size    int
	file    *os.File
	backend *backend
}

func (r *fakeReplica) lease(data []byte) messages.Lease {
	r.backend.leases.Add(1)
	lease := &fakeLease{size: len(data), backend: r.backend}
	if r.short {
		data = data[:len(data)/2]
	}
	lease.ReaderAt = bytes.NewReader(data)
	if r.inFiles {
		t := r.backend.t
		path := filepath.Join(t.TempDir(), "segment")
		err := os.WriteFile(path, append([]byte("skip"), data...), 0o600)
		if err == nil {
			lease.file, err = os.Open(path)
		}
		if err != nil {
			t.Error(err)
		}
	}
	return lease
}

func (l *fakeLease) Len() int { return l.size }

func (l *fakeLease) Descriptor() (uintptr, int64, bool) {
	if l.file == nil {
		return 0, 0, false
	}
	return l.file.Fd(), int64(len("skip")), true
}

func (l *fakeLease) Release() {
	if l.file != nil {
		_ = l.file.Close()
	}
	l.backend.leases.Add(-1)
}

// batchOf makes a valid batch with one record, whose value is size bytes of fill.
func batchOf(fill byte, size int) []byte {
	var builder batch.Builder
	builder.Add(1, []byte("k"), bytes.Repeat([]byte{fill}, size))
	return builder.Build()
}

func produceRequest(acks int16, topic string, index int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: acks, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: records}}},
	}}
}

// fetchRequest asks for the partitions of topic "t", which has ID 1, from those offsets.
func fetchRequest(offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxWaitMillis, request.MinBytes = wire.FollowerFetchVersion, 60_000, 1
	topic := kmsg.FetchRequestTopic{Topic: "t", TopicID: messages.UUID{1}}
	for i, offset := range offsets {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = int32(i), offset, 64<<20
		topic.Partitions = append(topic.Partitions, partition)
	}
	if len(offsets) > 0 {
		request.Topics = []kmsg.FetchRequestTopic{topic}
	}
	return request
}

func frameOf(request kmsg.Request, correlationID int) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("tester")).AppendRequest(nil, request, int32(correlationID))
}

func same[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
