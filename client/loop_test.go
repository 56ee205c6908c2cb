package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
)

type textHandler = func(context.Context, textMessage) error

// copyApp is an application that copies topic "in" to "out" with one of the loops.
type copyApp struct {
	*groupFixture
	kind     string
	line     faultyDialer
	client   *client.Client
	consumer *textConsumer
}

const atLeastOnce, atMostOnce, exactlyOnce = "at least once", "at most once", "exactly once"

func (s *groupFixture) copyApp(kind string, config textConfig) *copyApp {
	l := &copyApp{groupFixture: s, kind: kind}
	l.client = s.connect(&l.line)
	l.consumer = s.consumer(l.client, config)
	return l
}

// run copies each message that check lets through.
func (l *copyApp) run(ctx context.Context, config client.LoopConfig, check textHandler) error {
	type record = client.Record[client.None, string]
	var settings client.ProducerConfig[client.None, string]
	if l.kind == exactlyOnce {
		settings.TransactionalID = "copier"
	}
	producer, err := client.NewProducer(l.client, settings)
	if err != nil {
		return err
	}
	handle := func(ctx context.Context, m textMessage) error {
		err := check(ctx, m)
		if err == nil {
			_, err = producer.Send(ctx, record{Topic: "out", Value: m.Value})
		}
		return err
	}
	switch l.kind {
	case atLeastOnce:
		return l.consumer.AtLeastOnce(ctx, config, handle)
	case atMostOnce:
		return l.consumer.AtMostOnce(ctx, config, handle)
	}
	return client.ExactlyOnce(ctx, l.consumer, producer, config, func(ctx context.Context, m textMessage) ([]record, error) {
		// The flush puts the earlier results in the log, where only an abort can hide them.
		return []record{{Topic: "out", Value: m.Value}}, errors.Join(producer.Flush(ctx), check(ctx, m))
	})
}

// copyAll runs the loop until "z" has been copied, and gives all that "out" has by then.
func (l *copyApp) copyAll(config client.LoopConfig, check textHandler) (values []string) {
	l.t.Helper()
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		ended <- l.run(ctx, config, check)
		cancel()
	}()
	for m, err := range l.reader("out").Messages(ctx) {
		values = append(values, m.Value)
		if err != nil || m.Value == "z" {
			break
		}
	}
	cancel()
	l.is(<-ended, context.Canceled)
	return values
}

func letThrough(context.Context, textMessage) error { return nil }

func eachLoop(t *testing.T, wants map[string]string, test func(s *groupFixture, kind, want string)) {
	t.Parallel()
	for kind, want := range wants {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newGroupFixture(t)
			for _, topic := range []string{"in", "out", "dead"} {
				s.CreateTopic(topic, 1)
			}
			s.write("in", 0, "a", "b", "c", "d", "e", "f", "z")
			test(s, kind, want)
		})
	}
}

func TestLoopsKeepTheirGuaranteesWhenTheConsumerIsKilled(t *testing.T) {
	eachLoop(t, map[string]string{
		atLeastOnce: "[a b c d d e f z]", atMostOnce: "[a b c d z]", exactlyOnce: "[a b c d e f z]",
	}, func(s *groupFixture, kind, want string) {
		victim := s.copyApp(kind, textConfig{SessionTimeout: shortSession, Fetch: client.FetchConfig{MaxMessages: 3}})
		dying, done := make(chan struct{}), make(chan error)
		go func() {
			done <- victim.run(s.ctx, client.LoopConfig{}, func(_ context.Context, m textMessage) error {
				if m.Value == "e" {
					victim.line.cut()
					close(dying)
				}
				return nil
			})
		}()
		select {
		case <-dying:
		case err := <-done:
			s.t.Fatal(err)
		}
		s.same(s.copyApp(kind, textConfig{}).copyAll(client.LoopConfig{}, letThrough), want)
		_ = victim.client.Close(endedContext())
		s.is(<-done, client.ErrClosed)
	})
}

func TestLoopsStopAtAFailureAndResume(t *testing.T) {
	eachLoop(t, map[string]string{
		atLeastOnce: "[a b c d e f z]", atMostOnce: "[a b d e f z]", exactlyOnce: "[a b c d e f z]",
	}, func(s *groupFixture, kind, want string) {
		first, attempts := s.copyApp(kind, textConfig{}), 0
		s.same(first.run(s.ctx, client.LoopConfig{Retries: 2, RetryBackoff: time.Millisecond}, func(_ context.Context, m textMessage) error {
			if m.Value != "c" {
				return nil
			}
			attempts++
			return errors.New("no good")
		}), "in-0 at offset 2: no good")
		s.same(attempts, "3")
		s.ok(first.client.Close(s.ctx))
		s.same(s.copyApp(kind, textConfig{}).copyAll(client.LoopConfig{}, letThrough), want)
	})
}

func TestLoopsRetryAndThenWriteDeadLetters(t *testing.T) {
	const want = "[a b e f z]"
	eachLoop(t, map[string]string{atLeastOnce: want, atMostOnce: want, exactlyOnce: want}, func(s *groupFixture, kind, want string) {
		l := s.copyApp(kind, textConfig{Value: client.DeserializerFunc[string](func(data []byte, _ client.Envelope) (string, error) {
			if string(data) == "d" {
				return "", errors.New("unreadable")
			}
			return string(data), nil
		})})
		attempts := map[string]int{}
		s.same(l.copyAll(client.LoopConfig{Retries: 1, RetryBackoff: time.Millisecond, DeadLetterTopic: "dead"}, func(_ context.Context, m textMessage) error {
			attempts[m.Value]++
			if m.Value == "c" || m.Value == "b" && attempts["b"] == 1 {
				return errors.New("no good")
			}
			return nil
		}), want)
		var letters []string
		for m, err := range s.reader("dead").Messages(s.ctx) {
			s.ok(err)
			letter := m.Value
			for _, h := range m.Headers {
				if name := strings.TrimPrefix(h.Key, "dead-letter."); name != "timestamp" {
					letter += fmt.Sprintf(" %s=%s", name, h.Value)
				}
			}
			letters = append(letters, letter)
			if m.Value == "d" {
				break
			}
		}
		s.same(letters, "[c topic=in partition=0 offset=2 group=g error=no good d topic=in partition=0 offset=3 group=g error=the value: unreadable]")
	})
}

func TestLoopsGoOnAfterAnEviction(t *testing.T) {
	eachLoop(t, map[string]string{atMostOnce: "[a b c d e f z]", exactlyOnce: "[a b c d e f z]", atLeastOnce: "[a a b c d e f z]"}, func(s *groupFixture, kind, want string) {
		if kind == exactlyOnce {
			s.FailNext(kmsg.TxnOffsetCommit, kerr.IllegalGeneration)
		} else {
			s.FailNext(kmsg.OffsetCommit, kerr.UnknownMemberID)
		}
		s.same(s.copyApp(kind, textConfig{Fetch: client.FetchConfig{MaxMessages: 1}}).copyAll(client.LoopConfig{}, letThrough), want)
	})
}
