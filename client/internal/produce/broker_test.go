package produce

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/batch"
)

// script is an engine on a fake clock, with two brokers that the test plays. They answer ApiVersions,
// Metadata and FindCoordinator themselves. Every other request waits until the test answers it, and
// several may wait on one connection.
type script struct {
	*Engine
	t        *testing.T
	requests chan *request

	mu sync.Mutex
	// leaders has the leader of each partition of topic "t".
	leaders            []int32
	transactionVersion int16
	reports            []report
}

type report struct {
	value  string
	offset int64
	err    error
}

// request is one that the engine has sent.
type request struct {
	kmsg.Request
	broker   int32
	id       int32
	conn     net.Conn
	response chan kmsg.Response
}

// play runs a test with an idempotent producer, after adjust has changed its config.
func play(t *testing.T, adjust func(*Config), test func(*script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{t: t, requests: make(chan *request, 100), leaders: []int32{1, 1}}
		silent := slog.New(slog.DiscardHandler)
		c := cluster.New(cluster.Config{
			Seeds: func(context.Context) ([]string, error) { return []string{"broker:1"}, nil }, Dial: s.dial, Logger: silent,
			DialTimeout: time.Second, RequestTimeout: 30 * time.Second, MetadataMaxAge: time.Minute, MaxResponseBytes: 1 << 20,
			MinBackoff: 50 * time.Millisecond, MaxBackoff: time.Second,
		})
		defer c.Close()
		config := Config{
			Acks: -1, Idempotent: true, BatchBytes: 1 << 16, BufferBytes: 1 << 20, MaxRecordBytes: 1 << 20, MaxInFlight: 5,
			Linger: 5 * time.Millisecond, DeliveryTimeout: 2 * time.Minute, RequestTimeout: 30 * time.Second, Logger: silent, Report: s.report,
		}
		if adjust != nil {
			adjust(&config)
		}
		s.Engine = New(c, config)
		defer func() { _ = s.Close(within(t, time.Second)) }() // Most tests leave work unfinished.
		test(s)
	})
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

func (s *script) dial(_ context.Context, _, address string) (net.Conn, error) {
	broker, err := strconv.Atoi(strings.TrimPrefix(address, "broker:"))
	near, far := net.Pipe()
	go s.serve(far, int32(broker))
	return near, err
}

func (s *script) serve(conn net.Conn, broker int32) {
	inOrder, ended := make(chan *request, 100), make(chan struct{})
	defer close(ended)
	defer close(inOrder)
	go func() {
		for r := range inOrder {
			select {
			case response := <-r.response:
				body := kbin.AppendInt32(nil, r.id)
				if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
					body = append(body, 0)
				}
				_, _ = conn.Write(kbin.AppendBytes(nil, response.AppendTo(body))) // The engine may have disconnected.
			case <-ended:
			}
		}
	}()
	for {
		var size uint32
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		frame := kbin.Reader{Src: make([]byte, size)}
		if _, err := io.ReadFull(conn, frame.Src); err != nil {
			return
		}
		r := &request{Request: kmsg.RequestForKey(frame.Int16()), broker: broker, conn: conn, response: make(chan kmsg.Response, 1)}
		r.SetVersion(frame.Int16())
		r.id = frame.Int32()
		frame.NullableString()
		if r.IsFlexible() {
			kmsg.SkipTags(&frame)
		}
		if err := r.ReadFrom(frame.Src); err != nil {
			s.t.Error(err)
		}
		inOrder <- r
		if response := s.routineResponse(r); response != nil {
			r.response <- response
		} else {
			s.requests <- r
		}
	}
}

func (s *script) routineResponse(r *request) kmsg.Response {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch response := r.ResponseKind().(type) {
	case *kmsg.ApiVersionsResponse:
		for key := range int16(kmsg.MaxKey) {
			if known := kmsg.RequestForKey(key); known != nil {
				response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: known.MaxVersion()})
			}
		}
		response.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: "transaction.version", MaxVersionLevel: s.transactionVersion}}
		return response
	case *kmsg.MetadataResponse:
		response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "broker", Port: 1}, {NodeID: 2, Host: "broker", Port: 2}}
		response.Topics = []kmsg.MetadataResponseTopic{{Topic: new("t")}}
		for i, leader := range s.leaders {
			response.Topics[0].Partitions = append(response.Topics[0].Partitions, kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: leader})
		}
		return response
	case *kmsg.FindCoordinatorResponse:
		response.NodeID, response.Host, response.Port = 1, "broker", 1
		return response
	}
	return nil
}

func (s *script) setLeaders(leaders ...int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaders = leaders
}

// String is how tests name a request. A batch is "t-PARTITION ID/EPOCH#SEQUENCE [VALUES]", and a value is
// shown up to its padding.
func (r *request) String() string {
	switch q := r.Request.(type) {
	case *kmsg.ProduceRequest:
		var batches []string
		for _, p := range q.Topics[0].Partitions {
			var values []string
			b := batch.Batch(p.Records)
			err := errors.Join(b.Verify(), b.Each(func(r *batch.Record) bool {
				values = append(values, strings.TrimSpace(string(r.Value)))
				return true
			}))
			if err != nil || b.IsTransactional() != (q.TransactionID != nil) {
				return fmt.Sprint("an invalid batch: ", err)
			}
			batches = append(batches, fmt.Sprintf("t-%d %d/%d#%d %v", p.Partition, b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), values))
		}
		slices.Sort(batches)
		return strings.Join(batches, ", ")
	case *kmsg.InitProducerIDRequest:
		return fmt.Sprintf("InitProducerID %d/%d", q.ProducerID, q.ProducerEpoch)
	case *kmsg.AddPartitionsToTxnRequest:
		return fmt.Sprintf("AddPartitionsToTxn %d/%d %v", q.ProducerID, q.ProducerEpoch, q.Topics[0].Partitions)
	case *kmsg.EndTxnRequest:
		return fmt.Sprintf("EndTxn %d/%d commit=%t", q.ProducerID, q.ProducerEpoch, q.Commit)
	}
	return kmsg.NameForKey(r.Key())
}

// expect lets up to 10 s pass for the next request, which must be want.
func (s *script) expect(want string) *request {
	s.t.Helper()
	select {
	case r := <-s.requests:
		if r.String() != want {
			s.t.Fatalf("the engine sent %q, want %q", r, want)
		}
		return r
	case <-time.After(10 * time.Second):
		s.t.Fatalf("the engine sent nothing, want %q", want)
		return nil
	}
}

// expectSilence moves the clock, and fails if a request comes meanwhile.
func (s *script) expectSilence(d time.Duration) {
	s.t.Helper()
	select {
	case r := <-s.requests:
		s.t.Fatalf("the engine sent %q, want nothing", r)
	case <-time.After(d):
	}
}

// accept answers with success: for Produce at that offset, and for InitProducerID and EndTxn with
// producer ID 7 at that epoch.
func (r *request) accept(n int64) { r.answer(0, n) }

func (r *request) refuse(err *kerr.Error) { r.answer(err.Code, -1) }

func (r *request) answer(code int16, n int64) {
	response := r.ResponseKind()
	switch a := response.(type) {
	case *kmsg.ProduceResponse:
		a.Topics = []kmsg.ProduceResponseTopic{{Topic: "t"}}
		for _, p := range r.Request.(*kmsg.ProduceRequest).Topics[0].Partitions {
			a.Topics[0].Partitions = append(a.Topics[0].Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: code, BaseOffset: n})
		}
	case *kmsg.InitProducerIDResponse:
		a.ErrorCode, a.ProducerID, a.ProducerEpoch = code, 7, int16(n)
	case *kmsg.EndTxnResponse:
		a.ErrorCode, a.ProducerID, a.ProducerEpoch = code, 7, int16(n)
	case *kmsg.AddPartitionsToTxnResponse:
		a.Topics = []kmsg.AddPartitionsToTxnResponseTopic{{Partitions: []kmsg.AddPartitionsToTxnResponseTopicPartition{{ErrorCode: code}}}}
	case *kmsg.AddOffsetsToTxnResponse:
		a.ErrorCode = code
	case *kmsg.TxnOffsetCommitResponse:
		a.Topics = []kmsg.TxnOffsetCommitResponseTopic{{Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: code}}}}
	}
	r.response <- response
	synctest.Wait()
}

// disconnect closes the request's connection without an answer.
func (r *request) disconnect() {
	_ = r.conn.Close() // Closing a pipe cannot fail.
	synctest.Wait()
}

func record(partition int32, value string) *Record {
	return &Record{Topic: "t", Partition: partition, HasPartition: true, Value: []byte(value), Entry: Entry{Tag: strings.TrimSpace(value)}}
}

// send appends records, which linger together.
func (s *script) send(partition int32, values ...string) {
	s.t.Helper()
	for _, value := range values {
		s.expectError(s.Append(s.t.Context(), record(partition, value)), nil)
	}
}

// sendAlone appends a record to partition 0, and returns its request, in which it must have that sequence.
func (s *script) sendAlone(value, sequence string) *request {
	s.t.Helper()
	s.send(0, value)
	return s.expect(fmt.Sprintf("t-0 %s [%s]", sequence, value))
}

// warmUp has one record accepted by partition 0, after which several batches may be in flight.
func (s *script) warmUp(epoch int64) {
	s.t.Helper()
	s.send(0, "first")
	s.expect("InitProducerID -1/-1").accept(epoch)
	s.expect(fmt.Sprintf("t-0 7/%d#0 [first]", epoch)).accept(0)
	s.expectReports("first@0")
}

func (s *script) report(outcome Outcome, entries []Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, entry := range entries {
		r := report{entry.Tag.(string), outcome.BaseOffset, outcome.Err}
		if r.offset >= 0 {
			r.offset += int64(i)
		}
		s.reports = append(s.reports, r)
	}
}

// expectReports checks the reports since the last call: "VALUE@OFFSET" for a success, and "VALUE!" for a
// failure, which must wrap all of causes.
func (s *script) expectReports(want string, causes ...error) {
	s.t.Helper()
	synctest.Wait()
	s.mu.Lock()
	reports := s.reports
	s.reports = nil
	s.mu.Unlock()
	var got []string
	for _, r := range reports {
		if r.err == nil {
			got = append(got, fmt.Sprint(r.value, "@", r.offset))
			continue
		}
		got = append(got, r.value+"!")
		for _, cause := range causes {
			s.expectError(r.err, cause)
		}
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("the reports are %v, want %q", reports, want)
	}
}

func (s *script) expectError(got, want error) {
	s.t.Helper()
	if !errors.Is(got, want) {
		s.t.Fatalf("got the error %v, want %v", got, want)
	}
}

// start runs a call that waits for a broker, so that the test can answer it.
func (s *script) start(call func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call(s.t.Context()) }()
	synctest.Wait()
	return result
}

func (s *script) expectWaiting(call <-chan error) {
	s.t.Helper()
	synctest.Wait()
	if len(call) > 0 {
		s.t.Fatalf("the call has returned %v, and should still wait", <-call)
	}
}
