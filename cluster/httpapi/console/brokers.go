package console

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/messages/wire"
)

// This file holds the console's two ways to ask a broker: a Kafka request, and its status.

// How long a broker has to answer a request that reads, and one that writes.
const readTimeout, writeTimeout = 2 * time.Second, 6 * time.Second

var errFenced = errors.New("fenced")

// silence is a broker's failure to answer, in words that the caller may see.
type silence struct {
	*problem
	absence
}

func (s silence) Unwrap() error { return s.problem }
func (s silence) Error() string { return s.Message }

// absence names a broker whose part of an answer is missing.
type absence struct {
	Broker messages.NodeID `json:"broker"`
	Reason string          `json:"reason"`
}

func (c *call) silent(broker messages.NodeID, cause error) silence {
	reason := "It cannot be reached."
	switch {
	case errors.Is(cause, errFenced):
		reason = "The controller has lost touch with it."
	case errors.Is(cause, peer.ErrRelayOverdue):
		reason = "It is slow, or your quota is used up."
	case errors.Is(cause, peer.ErrRefused):
		reason = "Nothing listens on its peer port."
	case os.IsTimeout(cause) || errors.Is(cause, os.ErrDeadlineExceeded):
		reason = "It did not answer in time."
	case c.seesCluster(): // The cause may name addresses that clients are not told.
		reason = fmt.Sprintf("It cannot be reached: %v.", cause)
	}
	return silence{unavailable("Broker %d does not answer. %s", broker, reason), absence{broker, reason}}
}

// await turns a callback into a result, unless the call's time runs out first.
func await[T any](c *call, broker messages.NodeID, start func(reply func(T, error))) (T, error) {
	type result struct {
		value T
		err   error
	}
	var r result
	if b := c.view.Broker(broker); b != nil && b.Fenced && broker != c.view.Self {
		return r.value, c.silent(broker, errFenced)
	}
	done := make(chan result, 1)
	start(func(value T, err error) { done <- result{value, err} })
	select {
	case r = <-done:
	case <-c.ctx.Done():
		r.err = c.ctx.Err()
	}
	if r.err != nil {
		return r.value, c.silent(broker, r.err)
	}
	return r.value, nil
}

// ask has a broker serve a request, whose version is set, as the caller.
func ask[R kmsg.Response](c *call, broker messages.NodeID, request kmsg.Request) (R, error) {
	relay := &peer.Relay{
		Principal: c.principal, Host: "/" + c.address.String(), Timeout: readTimeout,
		Frame: kmsg.NewRequestFormatter(kmsg.FormatterClientID("troupe-console")).AppendRequest(nil, request, 0),
	}
	if key := kmsg.Key(request.Key()); key == kmsg.Produce || key == kmsg.CreateTopics {
		relay.Timeout = writeTimeout
	}
	response := request.ResponseKind().(R)
	frame, err := await(c, broker, func(reply func([]byte, error)) { c.node.Relay(broker, relay, reply) })
	if err == nil {
		_, err = wire.ParseResponse(frame[min(wire.SizeLength, len(frame)):], response)
	}
	return response, err
}

// sole gives the answer for the one thing that a request named.
func sole[T any](answers []T) (T, error) {
	if len(answers) != 1 {
		var none T
		return none, fmt.Errorf("a broker gave %d answers to one question", len(answers))
	}
	return answers[0], nil
}

// eachBroker runs f for all brokers at once, and gives those for which it failed, in order.
func (c *call) eachBroker(f func(messages.NodeID) error) []absence {
	errs := make([]error, len(c.view.Brokers))
	var running sync.WaitGroup
	for i, b := range c.view.Brokers {
		running.Go(func() { errs[i] = f(b.ID) })
	}
	running.Wait()
	absent := []absence{}
	for i, err := range errs {
		if s, ok := errors.AsType[silence](err); ok {
			absent = append(absent, s.absence)
		} else if err != nil {
			absent = append(absent, absence{c.view.Brokers[i].ID, err.Error()})
		}
	}
	return absent
}

// together lists each broker once.
func together(lists ...[]absence) []absence {
	all := append([]absence{}, slices.Concat(lists...)...)
	slices.SortStableFunc(all, func(a, b absence) int { return int(a.Broker) - int(b.Broker) })
	return slices.CompactFunc(all, func(a, b absence) bool { return a.Broker == b.Broker })
}

func (c *call) statusOf(broker messages.NodeID, question stats.Request) (*stats.Broker, error) {
	if len(question.Topics) == 0 {
		question.Topics = []messages.UUID{{}} // No topic has this ID, while an empty list means all.
	}
	return await(c, broker, func(reply func(*stats.Broker, error)) { c.node.StatusOf(broker, &question, reply) })
}

// survey is what the brokers say of their replicas of some topics. No ACL has been applied to it.
type survey struct {
	replicas map[placed]*stats.Replica
	absent   []absence
}

type placed struct {
	broker    messages.NodeID
	partition messages.PartitionID
}

// survey asks only the brokers that have a replica of one of the topics.
func (c *call) survey(topics ...*metadata.Topic) survey {
	hosted := make(map[messages.NodeID][]messages.UUID)
	seen := make(map[placed]bool)
	for _, t := range topics {
		for _, p := range t.Partitions {
			for _, broker := range p.Replicas {
				if key := (placed{broker, messages.PartitionID{Topic: t.ID}}); !seen[key] {
					seen[key], hosted[broker] = true, append(hosted[broker], t.ID)
				}
			}
		}
	}
	var mu sync.Mutex
	s := survey{replicas: make(map[placed]*stats.Replica)}
	s.absent = c.eachBroker(func(broker messages.NodeID) error {
		if hosted[broker] == nil {
			return nil
		}
		status, err := c.statusOf(broker, stats.Request{Replicas: true, Topics: hosted[broker]})
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for i, replica := range status.Replicas {
			if replica.Role != stats.RoleOffline {
				s.replicas[placed{broker, replica.Partition}] = &status.Replicas[i]
			}
		}
		return nil
	})
	return s
}

// replica gives nil if the state of that copy is not known.
func (s survey) replica(broker messages.NodeID, t *metadata.Topic, index int32) *stats.Replica {
	return s.replicas[placed{broker, messages.PartitionID{Topic: t.ID, Index: index}}]
}

// leader is replica for the partition's leader. t may be nil.
func (s survey) leader(t *metadata.Topic, index int32) *stats.Replica {
	if p := t.Partition(index); p != nil {
		return s.replica(p.Leader, t, index)
	}
	return nil
}

// nodeOrNull gives nil for no node.
func nodeOrNull(id messages.NodeID) *messages.NodeID {
	if id == messages.NoNode {
		return nil
	}
	return &id
}
