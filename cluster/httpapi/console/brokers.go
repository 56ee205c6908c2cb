package console

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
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

// noAnswerError is a broker's failure to answer, in words that the caller may see.
type noAnswerError struct {
	error
	unreachableBroker
}

func (e noAnswerError) Unwrap() error { return e.error }

// unreachableBroker names a broker whose part of an answer is missing.
type unreachableBroker struct {
	Broker messages.NodeID `json:"broker"`
	Reason string          `json:"reason"`
}

func (c *call) noAnswer(broker messages.NodeID, cause error) noAnswerError {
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
	return noAnswerError{apierror.Unavailable.New("Broker %d does not answer. %s", broker, reason), unreachableBroker{broker, reason}}
}

// await turns a callback into a result, unless the call's time runs out first.
func await[T any](c *call, broker messages.NodeID, start func(reply func(T, error))) (T, error) {
	type result struct {
		value T
		err   error
	}
	var r result
	if broker == messages.NoNode {
		return r.value, apierror.Unavailable.New("The partition has no leader.")
	}
	if b := c.View.Broker(broker); b != nil && b.Fenced && broker != c.View.Self {
		return r.value, c.noAnswer(broker, errFenced)
	}
	done := make(chan result, 1)
	start(func(value T, err error) { done <- result{value, err} })
	select {
	case r = <-done:
	case <-c.ctx.Done():
		r.err = c.ctx.Err()
	}
	if r.err != nil {
		return r.value, c.noAnswer(broker, r.err)
	}
	return r.value, nil
}

// ask sends a Kafka request to a broker, with the caller's rights. The request's version must
// be set. The response is empty, and not nil, after an error.
func ask[R kmsg.Response](c *call, broker messages.NodeID, request kmsg.Request) (R, error) {
	relay := &peer.Relay{
		Principal: c.Principal, Host: "/" + c.Address.String(), Timeout: readTimeout,
		Frame: kmsg.NewRequestFormatter(kmsg.FormatterClientID("troupe-console")).AppendRequest(nil, request, 0),
	}
	if key := kmsg.Key(request.Key()); key == kmsg.Produce || key == kmsg.CreateTopics {
		relay.Timeout = writeTimeout
	}
	response := request.ResponseKind().(R)
	frame, err := await(c, broker, func(reply func([]byte, error)) { c.Broker.Relay(broker, relay, reply) })
	if err == nil {
		_, err = wire.ParseResponse(frame[min(wire.SizeLength, len(frame)):], response)
	}
	return response, err
}

// sole gives the answer for the one thing that a request named. It passes on an earlier error.
func sole[T any](answers []T, err error) (none T, _ error) {
	if err == nil && len(answers) == 1 {
		return answers[0], nil
	}
	return none, cmp.Or(err, fmt.Errorf("a broker gave %d answers to one question", len(answers)))
}

// eachBroker runs f for all brokers at once, and gives those for which it failed, in order.
func (c *call) eachBroker(f func(messages.NodeID) error) []unreachableBroker {
	errs := make([]error, len(c.View.Brokers))
	var running sync.WaitGroup
	for i, b := range c.View.Brokers {
		running.Go(func() { errs[i] = f(b.ID) })
	}
	running.Wait()
	unreachable := []unreachableBroker{}
	for i, err := range errs {
		if s, ok := errors.AsType[noAnswerError](err); ok {
			unreachable = append(unreachable, s.unreachableBroker)
		} else if err != nil {
			unreachable = append(unreachable, unreachableBroker{c.View.Brokers[i].ID, err.Error()})
		}
	}
	return unreachable
}

// mergeUnreachable joins lists, and keeps each broker once.
func mergeUnreachable(lists ...[]unreachableBroker) []unreachableBroker {
	all := append([]unreachableBroker{}, slices.Concat(lists...)...)
	slices.SortStableFunc(all, func(a, b unreachableBroker) int { return int(a.Broker) - int(b.Broker) })
	return slices.CompactFunc(all, func(a, b unreachableBroker) bool { return a.Broker == b.Broker })
}

func (c *call) statusOf(broker messages.NodeID, question stats.Request) (*stats.Broker, error) {
	if len(question.Topics) == 0 {
		question.Topics = []messages.UUID{{}} // No topic has this ID, while an empty list means all.
	}
	return await(c, broker, func(reply func(*stats.Broker, error)) { c.Broker.StatusOf(broker, &question, reply) })
}

// replicaStates is what the brokers say of their replicas of some topics. No ACL has been applied to it.
type replicaStates struct {
	replicas    map[replicaKey]*stats.Replica
	unreachable []unreachableBroker
}

type replicaKey struct {
	broker    messages.NodeID
	partition messages.PartitionID
}

// replicaStates asks only the brokers that have a replica of one of the topics.
func (c *call) replicaStates(topics ...*metadata.Topic) replicaStates {
	hosted := make(map[messages.NodeID][]messages.UUID)
	for _, t := range topics {
		for _, p := range t.Partitions {
			for _, broker := range p.Replicas {
				if ids := hosted[broker]; len(ids) == 0 || ids[len(ids)-1] != t.ID {
					hosted[broker] = append(ids, t.ID)
				}
			}
		}
	}
	var mu sync.Mutex
	s := replicaStates{replicas: make(map[replicaKey]*stats.Replica)}
	s.unreachable = c.eachBroker(func(broker messages.NodeID) error {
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
				s.replicas[replicaKey{broker, replica.Partition}] = &status.Replicas[i]
			}
		}
		return nil
	})
	return s
}

// replica gives nil if the state of that copy is not known.
func (s replicaStates) replica(broker messages.NodeID, t *metadata.Topic, index int32) *stats.Replica {
	return s.replicas[replicaKey{broker, messages.PartitionID{Topic: t.ID, Index: index}}]
}

// leader gives the state of the partition's leader, or nil if that is not known.
func (s replicaStates) leader(t *metadata.Topic, index int32) *stats.Replica {
	return s.replica(t.Partitions[index].Leader, t, index)
}

// nodeOrNull gives nil for no node.
func nodeOrNull(id messages.NodeID) *messages.NodeID {
	if id == messages.NoNode {
		return nil
	}
	return &id
}
