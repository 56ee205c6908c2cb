package client_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

// txnFixture is a test's transactional side of a broker with the topic "t".
type txnFixture struct {
	*testing.T
	ctx     context.Context
	brokers *testkit.Cluster
	client  *client.Client
	// explicit means the protocol from before KIP-890.
	explicit bool
	// lose is the kind of the next response to lose, plus one.
	lose atomic.Int32
}

// eachProtocol runs a test with KIP-890's transactions, and with a broker that hides them.
func eachProtocol(t *testing.T, test func(*txnFixture), options ...testkit.Option) {
	t.Parallel()
	for name, explicit := range map[string]bool{"v1": true, "v2": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &txnFixture{T: t, ctx: testContext(t), brokers: testkit.NewCluster(t, options...), explicit: explicit}
			s.brokers.CreateTopic("t", 1)
			var added atomic.Bool
			s.client = connect(t, s.brokers, tampering(func(key kmsg.Key, version int16, frame []byte) []byte {
				added.CompareAndSwap(false, key == kmsg.AddPartitionsToTxn)
				if s.lose.CompareAndSwap(int32(key)+1, 0) {
					return nil
				}
				if key != kmsg.ApiVersions || !explicit {
					return frame
				}
				response := kmsg.ApiVersionsResponse{Version: version}
				check(response.ReadFrom(frame[8:]))
				response.FinalizedFeatures = nil
				return resized(response.AppendTo(frame[:8:8]))
			}))
			test(s)
			expect(t, "AddPartitionsToTxn was used", added.Load(), explicit)
		})
	}
}

func (s *txnFixture) producer() *textProducer {
	return must(client.NewProducer(s.client, textProducerConfig{TransactionalID: "teller"}))
}

// begin opens a transaction and writes a record in it.
func (s *txnFixture) begin(p *textProducer, value string) {
	check(p.Begin(s.ctx))
	must(p.Send(s.ctx, toT(value)))
}

func (s *txnFixture) expectLog(want ...string) {
	s.Helper()
	expect(s.T, "committed records", loggedValues(s.T, s.brokers, "t"), want)
}

func TestTransactionsAreAllOrNothing(t *testing.T) {
	eachProtocol(t, func(s *txnFixture) {
		p, tp := s.producer(), client.TopicPartition{Topic: "t"}
		expectError(s.T, errorOf(p.Send(s.ctx, toT("early"))), client.ErrTransactionState)
		expectError(s.T, p.Commit(s.ctx), client.ErrTransactionState)
		check(p.Transact(s.ctx, func(context.Context) error { return nil }))
		for i, value := range []string{"a", "dropped", "b", "dropped"} {
			s.begin(p, value)
			expectError(s.T, p.Begin(s.ctx), client.ErrTransactionState)
			check(p.SendOffsets(s.ctx, client.Membership{Group: "g"}, map[client.TopicPartition]client.Offset{tp: {Next: int64(i), Metadata: value}}))
			check(p.SendFunc(s.ctx, toT(value), nil))
			if value == "dropped" {
				check(p.Abort(s.ctx))
			} else {
				check(p.Commit(s.ctx))
			}
		}
		s.begin(p, "open at close")
		check(p.Close(s.ctx))
		check(s.producer().Begin(s.ctx)) // returns once all markers are written
		s.expectLog("a", "a", "b", "b")
		expect(s.T, "offsets", must(s.client.Admin().GroupOffsets(s.ctx, "g")), map[client.TopicPartition]client.Offset{tp: {Next: 2, Metadata: "b"}})
	})
}

func TestAnyFailureInATransactionPreventsItsCommit(t *testing.T) {
	eachProtocol(t, func(s *txnFixture) {
		p := s.producer()
		for _, fail := range []func() error{
			func() error {
				s.brokers.FailNext(kmsg.Produce, kerr.InvalidRecord)
				return errorOf(p.Send(s.ctx, toT("refused")))
			},
			func() error { return p.SendFunc(s.ctx, textRecord{Topic: "t", Partition: new(int32(-1))}, nil) },
			func() error {
				stale := client.Membership{Group: "g", MemberID: "gone", Generation: 3}
				return p.SendOffsets(s.ctx, stale, map[client.TopicPartition]client.Offset{{Topic: "t"}: {}})
			},
		} {
			s.begin(p, "dropped")
			expect(s.T, "it failed", fail() != nil, true)
			expectError(s.T, p.SendFunc(s.ctx, toT("late"), nil), client.ErrAbortRequired)
			expectError(s.T, p.Commit(s.ctx), client.ErrAbortRequired)
			check(p.Abort(s.ctx))
			s.begin(p, "kept")
			check(p.Commit(s.ctx))
		}
		s.expectLog("kept", "kept", "kept")
	})
}

func TestNewProducerFencesTheOld(t *testing.T) {
	eachProtocol(t, func(s *txnFixture) {
		old, successor := s.producer(), s.producer()
		s.begin(old, "dropped")
		s.begin(successor, "a")
		expect(s.T, "the old one wrote", errorOf(old.Send(s.ctx, toT("zombie"))) == nil, false)
		expectError(s.T, errors.Join(old.Commit(s.ctx), old.Abort(s.ctx)), client.ErrFenced)
		expectError(s.T, old.Begin(s.ctx), client.ErrFenced)
		check(old.Close(s.ctx))
		check(successor.Commit(s.ctx))
		s.expectLog("a")
	})
}

func TestTransactionsSurviveLostAnswers(t *testing.T) {
	eachProtocol(t, func(s *txnFixture) {
		p := s.producer()
		var want []string
		for _, key := range []kmsg.Key{kmsg.InitProducerID, kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.EndTxn} {
			s.lose.Store(int32(key) + 1)
			s.begin(p, key.Name())
			check(p.Commit(s.ctx))
			want = append(want, key.Name())
		}
		s.begin(p, "in doubt")
		stalled := s.brokers.StallNext(kmsg.EndTxn)
		ctx, cancel := context.WithCancel(s.ctx)
		committed := make(chan error)
		go func() { committed <- p.Commit(ctx) }()
		stalled.Wait()
		cancel()
		expectError(s.T, <-committed, client.ErrCommitInDoubt)
		expectError(s.T, p.Abort(s.ctx), client.ErrCommitInDoubt)
		stalled.Release()
		check(p.Commit(s.ctx))
		s.expectLog(append(want, "in doubt")...)
	})
}

func TestTransactionOutlivesEachBroker(t *testing.T) {
	eachProtocol(t, func(s *txnFixture) {
		p := s.producer()
		for id := int32(1); id <= 3; id++ {
			s.begin(p, "before")
			s.brokers.Broker(id).Stop()
			must(p.Send(s.ctx, toT("after")))
			check(p.Commit(s.ctx))
			s.brokers.Broker(id).Restart()
			s.brokers.MoveLeader("t", 0, s.brokers.Broker(id))
		}
		s.expectLog("before", "after", "before", "after", "before", "after")
	}, testkit.Brokers(3))
}

func TestProducerGoesOnAfterItsTransactionTimesOut(t *testing.T) {
	eachProtocol(t, func(s *txnFixture) {
		p := must(client.NewProducer(s.client, textProducerConfig{TransactionalID: "slow", TransactionTimeout: time.Second}))
		s.begin(p, "dropped")
		s.expectLog() // waits for the broker's abort
		if s.explicit {
			// The older protocol does not tell a timeout from a successor.
			expectError(s.T, p.Commit(s.ctx), client.ErrFenced)
			return
		}
		expectError(s.T, p.Commit(s.ctx), client.ErrAbortRequired)
		check(p.Abort(s.ctx))
		s.begin(p, "a")
		check(p.Commit(s.ctx))
		s.expectLog("a")
	})
}
