package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/settings"
)

// initProducerID gives a transactional ID to the caller, under an epoch that nothing
// has been written in, after aborting whatever was open. A new client presents no
// producer and fences the one before. A client that recovers presents its own.
func (c *coordinator) initProducerID(call *coordination.Call, request *kmsg.InitProducerIDRequest) {
	timeout := time.Duration(request.TransactionTimeoutMillis) * time.Millisecond
	if timeout <= 0 || timeout > c.view.Settings.TransactionMaxTimeout {
		refuse(call, kerr.InvalidTransactionTimeout.Code)
		return
	}
	var id string
	if request.TransactionalID != nil {
		id = *request.TransactionalID
	}
	topic := c.view.Topic(coordination.Transactions.Topic)
	if c.transactions[id] == nil && topic != nil && len(c.transactions) >= settings.Share(c.view.Settings.Limits.TransactionalIDs, len(topic.Partitions)) {
		loglimit.Reached(c.env.Logger, "cluster.max.transactional.ids", "client", call.Client.Host)
		refuse(call, kerr.PolicyViolation.Code)
		return
	}
	claim, granted := producer{request.ProducerID, request.ProducerEpoch}, false
	c.submit(id, &task{call: call, try: func(t *transaction) bool {
		switch s := t.state; {
		case granted:
			response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
			response.ProducerID, response.ProducerEpoch = s.holder.id, s.holder.epoch
			call.Reply.Send(response)
			return true
		case s != nil && claim != noProducer && claim != s.completed().holder && claim != s.previous:
			refuse(call, kerr.ProducerFenced.Code)
			return true
		case s != nil && s.ongoing():
			c.decide(t, decision{raise: true, fence: claim == noProducer})
		case s == nil || !s.prepared():
			granted = c.grant(t, claim, request.TransactionTimeoutMillis)
		}
		return false
	}})
}

// grant starts the write that gives an idle transactional ID to a producer. It reports false if a producer
// ID has to be allocated first.
func (c *coordinator) grant(t *transaction, claim producer, timeoutMillis int32) (ok bool) {
	next := &state{status: kmsg.TransactionStateEmpty, previous: claim, nextID: noProducerID, timeoutMillis: timeoutMillis, started: -1}
	switch s := t.state; {
	case s != nil && claim != noProducer && claim == s.previous:
		next.holder = s.holder // The epoch has been raised for this client, and not used yet.
	case s != nil && s.holder.epoch < lastEpoch:
		next.holder = producer{s.holder.id, s.holder.epoch + 1}
	default:
		if next.holder.id, ok = c.takeProducerID(t); !ok {
			return false
		}
	}
	c.write(t, next)
	return true
}
