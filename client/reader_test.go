package client_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

var in0, in1 = client.TopicPartition{Topic: "in"}, client.TopicPartition{Topic: "in", Partition: 1}

func TestReaderGivesWhatWasWrittenInEveryCodec(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	long, at := strings.Repeat("troupe ", 50_000), time.UnixMilli(1_700_000_000_123)
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for _, codec := range codecs {
		s.ok(s.independent(kgo.ProducerBatchCompression(codec)).ProduceSync(s.ctx,
			&kgo.Record{Topic: "in", Key: []byte{}, Value: []byte(long), Timestamp: at, Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "b"}}},
			&kgo.Record{Topic: "in", Timestamp: at.Add(time.Second), Headers: []kgo.RecordHeader{{Key: "c", Value: []byte{}}}},
		).FirstErr())
	}
	r, err := client.NewReader(s.connect(nil), client.ReaderConfig[[]byte, []byte]{Fetch: client.FetchConfig{MaxPartitionBytes: 100}})
	s.ok(err)
	s.ok(r.Assign(client.AtStart(), in0))
	var all []client.Message[[]byte, []byte]
	for m, err := range r.Messages(s.ctx) {
		s.ok(err)
		all = append(all, m)
		if len(all) == 2*len(codecs) {
			break
		}
	}
	for i := 0; i < len(all); i += 2 {
		a, b := all[i], all[i+1]
		s.same([]any{a.Offset, a.Key != nil, string(a.Value) == long, a.Timestamp.Equal(at), a.Headers, a.Headers[1].Value == nil},
			fmt.Sprintf("[%d true true true [{a [49]} {b []}] true]", i))
		s.same([]any{b.Key == nil, b.Value == nil, b.Timestamp.Sub(at), b.Headers, b.Headers[0].Value != nil}, "[true true 1s [{c []}] true]")
	}
}

func TestReaderSeeksAndPauses(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 2)
	start := time.Now().Add(-time.Hour)
	for i, value := range []string{"a", "b", "c"} {
		s.ok(s.other.ProduceSync(s.ctx, &kgo.Record{Topic: "in", Value: []byte(value), Timestamp: start.Add(time.Duration(i) * time.Minute)}).FirstErr())
	}
	r := s.reader("in")
	s.same(s.read(r, 3), "[a b c]")
	s.ok(r.Seek(client.AtOffset(2), in0))
	s.same(s.read(r, 1), "[c]")
	s.ok(r.Seek(client.AtTime(start.Add(time.Second)), in0))
	s.same(s.read(r, 2), "[b c]")
	for _, end := range []client.Position{client.AtEnd(), client.AtTime(time.Now())} {
		s.ok(r.Seek(end, in0))
		position, err := r.Position(s.ctx, in0)
		s.same([]any{position.Next, err}, "[3 <nil>]")
	}

	s.ok(r.Seek(client.AtStart(), in0))
	for m, err := range r.Messages(s.ctx) {
		s.same([]any{m.Value, err}, "[a <nil>]")
		break
	}
	s.ok(r.Pause(in0))
	s.write("in", 1, "other")
	s.same(s.read(r, 1), "[other]")
	s.ok(r.Resume(in0))
	s.same(s.read(r, 2), "[b c]")

	r.Unassign(in0)
	s.same(r.Assigned(), "[in-1]")
	s.is(r.Seek(client.AtStart(), in1, in0), client.ErrNotAssigned)
	s.same(r.Positions()[in1].Next, "1")
	s.same(r.Seek(client.AtOffset(-2), in1), "the offset -2 is negative: use AtStart or AtEnd")
}

func TestReaderHidesAbortedAndOpenTransactions(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	a, b := s.independent(kgo.TransactionalID("a")), s.independent(kgo.TransactionalID("b"))
	begin := func(p *kgo.Client, value string) {
		s.ok(p.BeginTransaction())
		s.writeWith(p, "in", 0, value)
	}
	begin(a, "aborted")
	begin(b, "first")
	s.ok(errors.Join(a.EndTransaction(s.ctx, kgo.TryAbort), b.EndTransaction(s.ctx, kgo.TryCommit)))
	begin(a, "second")
	s.ok(a.EndTransaction(s.ctx, kgo.TryCommit))
	begin(a, "open")
	s.write("in", 0, "held")

	r := s.reader("in")
	s.same(s.read(r, 2), "[first second]")
	all, err := client.NewReader(s.connect(nil), client.ReaderConfig[client.None, string]{Fetch: client.FetchConfig{ReadUncommitted: true}})
	s.ok(errors.Join(err, all.Assign(client.AtStart(), in0)))
	s.same(s.read(all, 5), "[aborted first second open held]")
	s.ok(a.EndTransaction(s.ctx, kgo.TryAbort))
	s.same(s.read(r, 1), "[held]")
	for r.Positions()[in0].Next != 9 {
		messages, err := r.Poll(s.ctx)
		s.same([]any{messages, err}, "[[] <nil>]")
	}
}

func TestPositionOutsideTheLog(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a", "b")
	open := func(reset client.Reset) *client.Reader[client.None, string] {
		r, err := client.NewReader(s.connect(nil), client.ReaderConfig[client.None, string]{Reset: reset, Fetch: quickFetch})
		s.ok(errors.Join(err, r.Assign(client.AtOffset(9), in0)))
		return r
	}
	s.same(s.read(open(client.ResetToStart), 2), "[a b]")
	last := open(client.ResetToEnd)
	s.until("the position is reset", func() bool { return last.Positions()[in0].Next == 2 })
	never := open(client.ResetNever)
	err := s.failure(never)
	s.is(err, kerr.OffsetOutOfRange)
	failure, _ := errors.AsType[*client.PartitionError](err)
	s.same([]any{failure.Partition, failure.Offset}, "[in-0 9]")
	s.ok(never.Seek(client.AtOffset(1), in0))
	s.same(s.read(never, 1), "[b]")
}

func TestReaderFollowsLeadersAndNoticesTruncation(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t, testkit.Brokers(2))
	s.CreateTopic("in", 1, "min.insync.replicas=1", "unclean.leader.election.enable=true")
	s.MoveLeader("in", 0, s.Broker(2))
	s.write("in", 0, "a")
	r := s.reader("in")
	s.same(s.read(r, 1), "[a]")
	s.MoveLeader("in", 0, s.Broker(1))
	s.write("in", 0, "b")
	s.Broker(2).Stop()
	s.write("in", 0, "lost", "lost")
	s.same(s.read(r, 3), "[b lost lost]")
	stored := r.Positions()[in0]
	s.ok(r.Pause(in0))

	s.Broker(1).Kill()
	s.Broker(2).Restart()
	s.writeWith(s.independent(), "in", 0, "c", "d", "e")
	later := s.reader("in")
	s.ok(errors.Join(r.Resume(in0), later.Seek(client.At(stored), in0)))
	for _, r := range []poller{r, later} {
		s.same(s.failure(r), "in-0 was read up to offset 4, but its log has been truncated to 2")
		s.same(s.read(r, 3), "[c d e]")
	}
}

func TestReaderNoticesATopicThatWasMadeAgain(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "old")
	r := s.reader("in")
	s.same(s.read(r, 1), "[old]")
	_, err := kadm.NewClient(s.other).DeleteTopic(s.ctx, "in")
	s.ok(err)
	s.CreateTopic("in", 1)
	s.writeWith(s.independent(), "in", 0, "a", "b")
	s.same(s.failure(r), "in-0 was read up to offset 1, but its log has been truncated to 0")
	s.same(s.read(r, 2), "[a b]")
}

// tapped returns a reader of topic "in" whose fetches pass through a function.
func (s *groupFixture) tapped(config client.FetchConfig, onFetch func(*kmsg.FetchRequest, *kmsg.FetchResponse)) *client.Reader[client.None, string] {
	r, err := client.NewReader(s.connect(&faultyDialer{onFetch: onFetch}), client.ReaderConfig[client.None, string]{Fetch: config})
	s.ok(errors.Join(err, r.AssignTopic(s.ctx, client.AtStart(), "in")))
	return r
}

func TestCorruptBatchIsReportedAndFetchedAgain(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "good")
	s.write("in", 0, "bad")
	var mended atomic.Bool
	r := s.tapped(quickFetch, func(_ *kmsg.FetchRequest, response *kmsg.FetchResponse) {
		if len(response.Topics) > 0 && !mended.Load() {
			if data := response.Topics[0].Partitions[0].RecordBatches; len(data) > 0 {
				data[len(data)-2] ^= 1
			}
		}
	})
	s.same(s.read(r, 1), "[good]")
	err := s.failure(r)
	s.is(err, client.ErrCorruptBatch)
	s.same(err, "in-0 at offset 1: a batch is corrupt: offsets 1 to 1: the batch fails its checksum")
	mended.Store(true)
	s.same(s.read(r, 1), "[bad]")
}

func TestFetchesUseASessionAndBoundedMemory(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	var want []string
	for i := range 20 {
		want = append(want, fmt.Sprint(i))
		s.write("in", 0, want[i])
	}
	var fetched, consumed, idle atomic.Int64
	r := s.tapped(client.FetchConfig{MaxWait: quickFetch.MaxWait, MaxPartitionBytes: 1, MaxMessages: 1}, func(request *kmsg.FetchRequest, response *kmsg.FetchResponse) {
		if request.SessionEpoch > 0 && len(request.Topics) == 0 && idle.Add(1) == 1 {
			*response = kmsg.FetchResponse{Version: response.Version, ErrorCode: kerr.FetchSessionIDNotFound.Code}
		}
		if len(response.Topics) > 0 && len(response.Topics[0].Partitions[0].RecordBatches) > 0 {
			if ahead := fetched.Add(1) - consumed.Load(); ahead > 2 {
				t.Errorf("%d responses are held", ahead)
			}
		}
	})
	s.until("two responses are fetched ahead", func() bool { return fetched.Load() == 2 })
	var got []string
	for range want {
		got = append(got, s.read(r, 1)...)
		consumed.Add(1)
	}
	s.same(got, fmt.Sprint(want))
	s.until("a second session is idle", func() bool { return idle.Load() > 1 })
	s.write("in", 0, "more")
	s.same(s.read(r, 1), "[more]")
}

func TestReaderReturnsToTheLeaderFromAReplicaThatFails(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t, testkit.Brokers(2))
	s.CreateTopic("in", 1)
	s.write("in", 0, "a")
	follower := 3 - s.Leader("in", 0).ID()
	var fresh sharedList
	r := s.tapped(quickFetch, func(request *kmsg.FetchRequest, response *kmsg.FetchResponse) {
		if request.SessionEpoch != 0 || len(fresh.list()) == 2 {
			return
		}
		fresh.add("session")
		answer := &response.Topics[0].Partitions[0]
		answer.RecordBatches = nil
		if len(fresh.list()) == 1 {
			answer.PreferredReadReplica = follower
		} else {
			answer.ErrorCode = kerr.OffsetOutOfRange.Code
		}
	})
	s.same(s.read(r, 1), "[a]")
	s.same(fresh.list(), "[session session]")
}

func TestBadRecordIsReportedAndSkipped(t *testing.T) {
	t.Parallel()
	s := newGroupFixture(t)
	s.CreateTopic("in", 1)
	s.write("in", 0, "a", "bad", "bad", "b")
	errBad := errors.New("no good")
	config := textConfig{Value: client.DeserializerFunc[string](func(data []byte, _ client.Envelope) (string, error) {
		if slices.Equal(data, []byte("bad")) {
			return "", errBad
		}
		return string(data), nil
	})}
	first := s.consumer(s.connect(nil), config)
	s.same(s.read(first, 1), "[a]")
	err := s.failure(first)
	s.is(err, errBad)
	failure, _ := errors.AsType[*client.DeserializeError](err)
	s.same([]any{err, string(failure.Message.Value)}, "[in-0 at offset 1: the value: no good bad]")
	s.ok(first.Close(s.ctx))
	s.same(s.commit("in", 0), "1")

	second := s.consumer(s.connect(nil), config)
	s.same([]any{s.failure(second), s.failure(second), s.read(second, 1)}, "[in-0 at offset 1: the value: no good in-0 at offset 2: the value: no good [b]]")
}
