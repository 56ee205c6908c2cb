package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

func frameOf(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("tester")).AppendRequest(nil, request, 77)
}

func TestReadFrame(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789"), 1<<20)
	buffer, err := ReadFrame(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)), len(body))
	if err != nil || !bytes.Equal(buffer.B, body) {
		t.Fatalf("a whole frame: %v", err)
	}
	if _, err := ReadFrame(bytes.NewReader([]byte{0, 0, 0, 9, 1}), 9); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a frame that is cut short gave %v", err)
	}
	if _, err := ReadFrame(bytes.NewReader([]byte{0x40, 0, 0, 0, 1}), 1<<20); !errors.Is(err, ErrMalformed) {
		t.Errorf("a frame above the limit gave %v", err)
	}
}

type refunds []int

func (r *refunds) Refund(bytes int) { *r = append(*r, bytes) }

func TestBufferIsRefundedAtTheLastRelease(t *testing.T) {
	var account refunds
	b := NewBuffer(5000)
	b.Charge(&account)
	b.Retain()
	b.Release()
	if len(account) != 0 || b.Shared() {
		t.Fatalf("refunds %v, shared %v with one reference left", account, b.Shared())
	}
	b.Release()
	if !slices.Equal(account, refunds{8192}) {
		t.Fatalf("refunds %v", account)
	}
}

func sampleProduce(version int16) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Version: version, TransactionID: new("txn"), Acks: -1, TimeoutMillis: 1500, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "a", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 3, Records: bytes.Repeat([]byte{7}, 300)}, {Partition: 4}}},
		{Topic: "bb", TopicID: [16]byte{2}, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 5, Records: []byte{9}}}},
	}}
	request.Topics[0].UnknownTags.Set(40, []byte("from the future"))
	return request
}

const maxItems = 1 << 16

// emptyResults is kmsg's response to a Produce whose partitions have no results yet.
func emptyResults(request *kmsg.ProduceRequest) *kmsg.ProduceResponse {
	response := &kmsg.ProduceResponse{Version: request.Version}
	for _, topic := range request.Topics {
		out := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			result := kmsg.NewProduceResponseTopicPartition()
			result.Partition, result.BaseOffset = partition.Partition, -1
			out.Partitions = append(out.Partitions, result)
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func TestProduceCodecAgreesWithKmsg(t *testing.T) {
	for version := int16(3); version <= 13; version++ {
		request := sampleProduce(version)
		body := request.AppendTo(nil)
		var p Produce
		for cut := range body {
			if err := p.Decode(version, body[:cut], maxItems); !errors.Is(err, ErrMalformed) {
				t.Fatalf("v%d cut to %d bytes: %v", version, cut, err)
			}
		}
		if err := p.Decode(version, body, maxItems); err != nil {
			t.Fatal(err)
		}
		if string(p.TransactionalID) != "txn" || p.Acks != -1 || p.TimeoutMillis != 1500 || len(p.Partitions[0].Records) != 300 ||
			p.Partitions[1].Records != nil || !bytes.Equal(p.Partitions[2].Records, []byte{9}) {
			t.Fatalf("v%d: decoded %+v", version, p)
		}
		var frame []byte
		if n := testing.AllocsPerRun(10, func() { _ = p.Decode(version, body, maxItems); frame = p.AppendResponse(frame[:0], 77, nil) }); n != 0 {
			t.Errorf("v%d: %v allocations", version, n)
		}
		clear(body) // the answer must not depend on the frame

		p.Partitions[0].BaseOffset, p.Partitions[0].LogAppendTime, p.Partitions[0].LogStartOffset = 10, 11, 12
		p.Partitions[1].Code, p.Partitions[1].Message, p.Partitions[1].BadRecords = 87, "why", []BadRecord{{2, "this"}}
		p.Partitions[2].Code, p.Partitions[2].Leader = 6, Leader{true, 2, 9}
		want := emptyResults(request)
		good, bad, moved := &want.Topics[0].Partitions[0], &want.Topics[0].Partitions[1], &want.Topics[1].Partitions[0]
		good.BaseOffset, good.LogAppendTime, good.LogStartOffset = 10, 11, 12
		bad.ErrorCode, bad.ErrorMessage, moved.ErrorCode = 87, new("why"), 6
		bad.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: 2, ErrorMessage: new("this")}}
		if version >= 10 {
			moved.CurrentLeader.LeaderID, moved.CurrentLeader.LeaderEpoch = 2, 9
			want.Brokers = []kmsg.ProduceResponseBroker{{NodeID: 2, Host: "two", Port: 92, Rack: new("r")}}
		}
		wantFrame, _ := AppendResponse(nil, 77, want)
		if got := p.AppendResponse(nil, 77, []Node{{2, "two", 92, "r"}}); !bytes.Equal(got, wantFrame) {
			t.Errorf("v%d:\n got %x\nwant %x", version, got, wantFrame)
		}
	}
}

type sizedLease struct {
	messages.Lease
	size int
}

func (l sizedLease) Len() int { return l.size }

func TestFetchCodecAgreesWithKmsg(t *testing.T) {
	a, b := FetchTopic{"a", [16]byte{1}}, FetchTopic{"b", [16]byte{2}}
	for version := int16(4); version <= FollowerFetchVersion; version++ {
		response := FetchResponse{Version: version, SessionID: 5, Nodes: []Node{{2, "two", 92, ""}}, Partitions: []*FetchPartition{
			{Topic: a, Index: 0, Records: messages.Records{
				Lease: sizedLease{size: 200}, HighWatermark: 9, LastStableOffset: 8, LogStartOffset: 1,
				Aborted: []messages.AbortedTransaction{{ProducerID: 4, FirstOffset: 3}},
			}},
			{Topic: a, Index: 1, Records: messages.Records{Code: 6, Diverging: &messages.EpochEnd{Epoch: 2, EndOffset: 7}}, Leader: Leader{true, 2, 9}},
			{Topic: b, Index: 2},
		}}
		partitions := make([]kmsg.FetchResponseTopicPartition, 3)
		for i := range partitions {
			partitions[i].Default()
			partitions[i].Partition, partitions[i].LastStableOffset, partitions[i].LogStartOffset, partitions[i].RecordBatches = int32(i), 0, 0, []byte{}
		}
		first, second := &partitions[0], &partitions[1]
		first.RecordBatches, first.HighWatermark, first.LastStableOffset, first.LogStartOffset = make([]byte, 200), 9, 8, 1
		first.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 4, FirstOffset: 3}}
		second.ErrorCode, second.DivergingEpoch.Epoch, second.DivergingEpoch.EndOffset = 6, 2, 7
		second.CurrentLeader.LeaderID, second.CurrentLeader.LeaderEpoch = 2, 9
		want := &kmsg.FetchResponse{Version: version, SessionID: 5, Topics: []kmsg.FetchResponseTopic{
			{Topic: "a", TopicID: a.ID, Partitions: partitions[:2]}, {Topic: "b", TopicID: b.ID, Partitions: partitions[2:]},
		}}
		if version >= 16 {
			want.Brokers = []kmsg.FetchResponseBroker{{NodeID: 2, Host: "two", Port: 92}}
		}
		wantFrame, _ := AppendResponse(nil, 77, want)

		frame, regions := response.AppendTo(nil, nil, 77)
		if got := slices.Insert(slices.Clone(frame), regions[0].At, make([]byte, 200)...); len(regions) != 1 || !bytes.Equal(got, wantFrame) {
			t.Errorf("v%d:\n got %x\nwant %x", version, got, wantFrame)
		}
		response.Nodes = nil
		if n := testing.AllocsPerRun(10, func() { frame, regions = response.AppendTo(frame[:0], regions[:0], 77) }); n != 0 {
			t.Errorf("v%d: %v allocations", version, n)
		}
	}
}
