package wire

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/heap"
)

const frameLimit = 1 << 19

// FuzzFrame holds the framing, and the codecs that are written here, against kmsg. The
// body of a Fetch is read as an answer too, to get values for the encoder.
func FuzzFrame(f *testing.F) {
	for version := int16(3); version <= 13; version++ {
		f.Add(frameOf(sampleProduce(version))[SizeLength:])
	}
	for version := int16(4); version <= FollowerFetchVersion; version++ {
		request := &kmsg.FetchRequest{Version: version}
		frame := frameOf(request)
		p := kmsg.FetchResponseTopicPartition{RecordBatches: []byte("abc"), AbortedTransactions: make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, 1)}
		answer := kmsg.FetchResponse{Version: version, Topics: []kmsg.FetchResponseTopic{{Topic: "a", Partitions: []kmsg.FetchResponseTopicPartition{p, p}}}}
		f.Add(answer.AppendTo(frame[SizeLength : len(frame)-len(request.AppendTo(nil))]))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		heap.Within(t, 2*frameLimit, func() { checkFraming(t, frame) })
		request, err := ParseRequest(frame)
		if err != nil || request.ParseClientID(request.Key == kmsg.Produce && request.Version >= produceFlexible || request.Version >= fetchFlexible) != nil {
			return
		}
		if !bytes.HasSuffix(frame, request.Body) || request.CorrelationID != int32(binary.BigEndian.Uint32(frame[4:])) {
			t.Fatalf("the header was read as %+v", request)
		}
		switch version := request.Version; {
		case request.Key == kmsg.Produce && version >= 3 && version <= 13:
			decoded, _ := request.Decode()
			theirs, _ := decoded.(*kmsg.ProduceRequest)
			checkProduce(t, &request, theirs)
		case request.Key == kmsg.Fetch && version >= 4 && version <= FollowerFetchVersion:
			checkFetchAnswer(t, request.Version, request.Body)
		}
	})
}

func checkFraming(t *testing.T, stream []byte) {
	buffer, err := ReadFrame(bytes.NewReader(stream), frameLimit)
	if len(stream) < SizeLength {
		return
	}
	claimed := int(int32(binary.BigEndian.Uint32(stream)))
	if size, err := FrameSize(stream, frameLimit); err == nil && (size != claimed || size <= 0 || size > frameLimit) {
		t.Fatalf("a frame that claims %d bytes was admitted with %d", claimed, size)
	}
	if whole := claimed >= 0 && claimed <= min(frameLimit, len(stream)-SizeLength); whole != (err == nil) {
		t.Fatalf("a frame that claims %d of %d bytes: %v", claimed, len(stream), err)
	}
	if err == nil {
		defer buffer.Release()
		if !bytes.Equal(buffer.B, stream[SizeLength:][:claimed]) {
			t.Fatalf("read %x", buffer.B)
		}
	}
}

func checkProduce(t *testing.T, request *Request, theirs *kmsg.ProduceRequest) {
	var ours Produce
	if err := ours.Decode(request.Version, request.Body, maxItems); err != nil {
		// kmsg takes a null array or name for an empty one, so only its own encoding must be accepted.
		if theirs != nil && bytes.Equal(theirs.AppendTo(nil), request.Body) && len(request.Body) < maxItems {
			t.Fatalf("refused what kmsg writes: %v", err)
		}
		return
	}
	if theirs == nil {
		t.Fatalf("kmsg refuses what was read as %+v", ours)
	}
	peekedID, _ := PeekProduce(request.Version, request.Body)
	if ours.Acks != theirs.Acks || ours.TimeoutMillis != theirs.TimeoutMillis || len(ours.Topics) != len(theirs.Topics) ||
		(ours.TransactionalID == nil) != (theirs.TransactionID == nil) || theirs.TransactionID != nil && string(ours.TransactionalID) != *theirs.TransactionID ||
		!bytes.Equal(ours.TransactionalID, peekedID) {
		t.Fatalf("read %+v, and kmsg %+v", ours, theirs)
	}
	same := func(a ProducePartition, b kmsg.ProduceRequestTopicPartition) bool {
		return a.Index == b.Partition && bytes.Equal(a.Records, b.Records)
	}
	for i, topic := range ours.Topics {
		if want := theirs.Topics[i]; string(topic.Name) != want.Topic || topic.ID != want.TopicID || !slices.EqualFunc(ours.Partitions[topic.First:topic.End], want.Partitions, same) {
			t.Fatalf("topic %d: read %+v, and kmsg %+v", i, topic, want)
		}
	}
	want, err := AppendResponse(nil, 77, emptyResults(theirs))
	if got := ours.AppendResponse(nil, 77, nil); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("answered %x, and kmsg %x, %v", got, want, err)
	}
}

func checkFetchAnswer(t *testing.T, version int16, body []byte) {
	source := kmsg.FetchResponse{Version: version}
	if source.ReadFrom(body) != nil {
		return
	}
	ours := FetchResponse{Version: version, Code: source.ErrorCode, SessionID: source.SessionID}
	want := kmsg.FetchResponse{Version: version, ErrorCode: source.ErrorCode, SessionID: source.SessionID}
	for _, topic := range source.Topics {
		for _, p := range topic.Partitions {
			name, theirs := FetchTopic{topic.Topic, topic.TopicID}, kmsg.NewFetchResponseTopicPartition()
			if n := len(ours.Partitions); n == 0 || ours.Partitions[n-1].Topic != name {
				want.Topics = append(want.Topics, kmsg.FetchResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID})
			}
			theirs.Partition, theirs.ErrorCode, theirs.RecordBatches = p.Partition, p.ErrorCode, make([]byte, len(p.RecordBatches))
			theirs.HighWatermark, theirs.LastStableOffset, theirs.LogStartOffset = p.HighWatermark, p.LastStableOffset, p.LogStartOffset
			records := messages.Records{
				Code: p.ErrorCode, Lease: sizedLease{size: len(p.RecordBatches)},
				HighWatermark: p.HighWatermark, LastStableOffset: p.LastStableOffset, LogStartOffset: p.LogStartOffset,
			}
			for _, a := range p.AbortedTransactions {
				records.Aborted = append(records.Aborted, messages.AbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
				theirs.AbortedTransactions = append(theirs.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.FirstOffset})
			}
			if d := p.DivergingEpoch; d.Epoch >= 0 {
				records.Diverging = &messages.EpochEnd{Epoch: d.Epoch, EndOffset: d.EndOffset}
				theirs.DivergingEpoch.Epoch, theirs.DivergingEpoch.EndOffset = d.Epoch, d.EndOffset
			}
			ours.Partitions = append(ours.Partitions, &FetchPartition{Topic: name, Index: p.Partition, Records: records})
			last := &want.Topics[len(want.Topics)-1]
			last.Partitions = append(last.Partitions, theirs)
		}
	}
	got, regions := ours.AppendTo(nil, nil, 77)
	for _, region := range slices.Backward(regions) {
		got = slices.Insert(got, region.At, make([]byte, region.Lease.Len())...)
	}
	if frame, err := AppendResponse(nil, 77, &want); err != nil || !bytes.Equal(got, frame) {
		t.Fatalf("answered %x, and kmsg %x, %v", got, frame, err)
	}
}
