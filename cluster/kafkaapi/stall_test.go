package kafkaapi

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/wire"
)

// push writes in the background, and does not mind being cut off.
func (r *remote) push(bytes []byte) { go func() { _, _ = r.Write(bytes) }() }

// opening is the first bytes of a Produce that claims 90 MB.
func opening(bytes int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, 90<<20), make([]byte, bytes)...)
}

func TestACrowdOfStalledFramesDelaysNoOrdinaryRequestAndALargeOneBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "4194304", "message.max.bytes": "9000000"}, pipePair)
		s.addTopic("t", nil, 1)
		part := opening(1 << 20)
		for range 100 {
			s.dial().push(part)
		}
		synctest.Wait()
		for _, c := range []struct {
			bytes int
			wait  time.Duration
		}{{400 << 10, 0}, {6 << 20, 3 * time.Second}} {
			honest, request, start := s.dial(), produceRequest(1, "t", 0, batchOf('a', c.bytes)), time.Now()
			honest.push(frameOf(request, 0))
			same(t, "code", read[*kmsg.ProduceResponse](honest, request, 0).Topics[0].Partitions[0].ErrorCode, 0)
			if waited := time.Since(start); waited > c.wait {
				t.Errorf("a request of %d bytes waited for %v", c.bytes, waited)
			}
		}
	})
}

func TestATrickleIsNoHeadwayButASlowLinkIs(t *testing.T) {
	for perTick, closed := range map[int]bool{10: true, 16 << 10: false} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, map[string]string{"queued.max.request.bytes": "1"}, pipePair)
			s.addTopic("t", nil, 1)
			slow, other, request := s.dial(), s.dial(), produceRequest(1, "t", 0, batchOf('a', 400<<10))
			frame := frameOf(request, 0)
			slow.write(frame[:100<<10])
			other.push(frame)
			var err error
			for rest := frame[100<<10:]; len(rest) > 0 && err == nil; rest = rest[min(perTick, len(rest)):] {
				time.Sleep(tick)
				_, err = slow.Write(rest[:min(perTick, len(rest))])
			}
			same(t, "closed", err != nil, closed)
			read[*kmsg.ProduceResponse](other, request, 0)
		})
	}
}

func TestHalfARequestIsGivenUpOnThoughNobodyWaits(t *testing.T) {
	for _, bytes := range []int{2, 100, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			c, start := newServer(t, nil, pipePair).dial(), time.Now()
			c.write(opening(bytes)[:bytes])
			same(t, "closed for stalling", errors.Is(c.ended(), errStalled), true)
			same(t, "after", time.Since(start).Round(time.Second), 30*time.Second)
		})
	}
}

func manyKeys(n int) *kmsg.FindCoordinatorRequest {
	request := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 9}
	for i := range n {
		request.CoordinatorKeys = append(request.CoordinatorKeys, strconv.Itoa(i))
	}
	return request
}

func TestARequestWithTooManyItemsIsNotDecoded(t *testing.T) {
	for keys, refused := range map[int]bool{5000: false, 5001: true} {
		c := newServer(t, map[string]string{"socket.request.max.items": "5000"}, pipePair).dial()
		c.push(frameOf(manyKeys(keys), 0))
		if !refused {
			same(t, "answers", len(read[*kmsg.FindCoordinatorResponse](c, manyKeys(0), 0).Coordinators), keys)
		} else if err := c.ended(); !errors.Is(err, wire.ErrMalformed) || !strings.Contains(err.Error(), "socket.request.max.items") {
			t.Errorf("closed with %v", err)
		}
	}
}

func TestUnreadAnswersAreDroppedOnceMemoryIsShort(t *testing.T) {
	for credit, dropped := range map[string]bool{"-1": false, "100000": true} {
		synctest.Test(t, func(t *testing.T) {
			s, request := newServer(t, map[string]string{"queued.max.request.bytes": credit}, pipePair), manyKeys(10_000)
			deaf, honest := s.dial(), s.dial()
			deaf.write(frameOf(request, 0))
			time.Sleep(time.Minute)
			honest.push(append(frameOf(request, 0), frameOf(request, 1)...))
			read[*kmsg.FindCoordinatorResponse](honest, request, 0)
			read[*kmsg.FindCoordinatorResponse](honest, request, 1)
			if dropped {
				same(t, "closed for being slow", errors.Is(deaf.ended(), errSlow), true)
			} else {
				read[*kmsg.FindCoordinatorResponse](deaf, request, 0)
			}
		})
	}
}

// A reader that spins keeps the bubble's clock from moving, and the test from ending.
func TestACostlyRequestSleepsBehindALongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, request := newServer(t, map[string]string{"queued.max.request.bytes": "1000000"}, pipePair), manyKeys(10_000)
		s.addTopic("t", nil, 1)
		c, poll := s.dial(), fetchRequest(0)
		c.push(append(frameOf(poll, 0), frameOf(request, 1)...))
		read[*kmsg.FetchResponse](c, poll, 0)
		read[*kmsg.FindCoordinatorResponse](c, request, 1)
	})
}

// appendTaker is an actor that acknowledges appends.
type appendTaker struct{ took func() }

func (appendTaker) Start(*stage.Context) {}
func (appendTaker) Stop(*stage.Context)  {}

func (a appendTaker) Receive(_ *stage.Context, message any) {
	if m, ok := message.(*messages.Append); ok {
		a.took()
		m.ReleaseBuffer()
		m.Reply.Send(messages.Appended{})
	}
}

func TestAReplicaDoesNotWaitForAnotherPartitionsBomb(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil, pipePair)
		s.addTopic("t", nil, 1, 1)
		var order []string
		first := stage.New(stage.System{}, slog.New(slog.DiscardHandler)).Spawn("replica", func() stage.Actor {
			return appendTaker{func() { order = append(order, "replica") }}
		})
		s.replicas[messages.PartitionID{Topic: messages.UUID{1}}] = first
		s.replicas[messages.PartitionID{Topic: messages.UUID{1}, Index: 1}] = mailboxFunc(func(message any) {
			appendTaker{func() { order = append(order, "bomb") }}.Receive(nil, message)
		})
		synctest.Wait()
		bomb := batch.Builder{Codec: batch.LZ4}
		bomb.Add(0, nil, make([]byte, 17<<20))
		c, request := s.dial(), produceRequest(1, "t", 0, batchOf('a', 100))
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: bomb.Build()})
		c.push(frameOf(request, 0))
		read[*kmsg.ProduceResponse](c, request, 0)
		same(t, "order", strings.Join(order, ", "), "replica, bomb")
	})
}
