package txn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/coordination"
)

const endRaisesEpoch = 5 // the first version of EndTxn in version 2 of the protocol

// endTxn answers once the outcome has committed, and the markers follow. After a request has started that
// write it is tried again, and is then answered in the same way as a retry.
func (c *coordinator) endTxn(call *coordination.Call, request *kmsg.EndTxnRequest) {
	claim, raise := producer{request.ProducerID, request.ProducerEpoch}, request.Version >= endRaisesEpoch
	c.submit(request.TransactionalID, &task{call: call, try: func(t *transaction) bool {
		code := mismatch(t.state, claim)
		if code == kerr.InvalidProducerIDMapping.Code {
			refuse(call, code)
			return true
		}
		s := t.state.completed()
		repeat := claim == s.holder
		if raise {
			repeat = claim == s.previous && s.status != kmsg.TransactionStateEmpty
		}
		switch {
		case repeat && s.status == outcome(request.Commit):
			response := request.ResponseKind().(*kmsg.EndTxnResponse)
			response.ProducerID, response.ProducerEpoch = s.holder.id, s.holder.epoch
			call.Reply.Send(response)
		case code != 0 && !repeat:
			refuse(call, code)
		case s.ongoing(), raise && !repeat && !request.Commit:
			// A producer that cannot tell whether a write began a transaction aborts to
			// be sure. The new epoch fences that write if it is still on its way.
			if !t.state.prepared() {
				c.decide(t, decision{commit: request.Commit, raise: raise})
			}
			return false
		default:
			refuse(call, kerr.InvalidTxnState.Code)
		}
		return true
	}})
}

// decision is how a transaction ends.
type decision struct {
	commit bool
	// raise gives the markers the next epoch, so that leaders refuse late writes.
	raise bool
	// fence keeps the current producer from continuing under the raised epoch.
	fence bool
}

// decide starts the write that fixes the outcome, unless a producer ID has to be allocated first. Either
// way t is left busy.
func (c *coordinator) decide(t *transaction, d decision) {
	next := *t.state
	next.status = kmsg.TransactionStatePrepareAbort
	if d.commit {
		next.status = kmsg.TransactionStatePrepareCommit
	}
	if d.raise {
		next.previous = next.holder
		if d.fence {
			next.previous = noProducer
		}
		if next.holder.epoch >= lastEpoch {
			var ok bool
			if next.nextID, ok = c.takeProducerID(t); !ok {
				return
			}
		}
		next.holder.epoch++
	}
	if len(next.partitions) == 0 {
		next.started = c.now.UnixMilli
		next = next.completed()
	}
	c.write(t, &next)
}

// watchTimeout aborts a transaction that has been open for too long. Its producer
// may carry on under the new epoch once it has learnt of the abort.
func (c *coordinator) watchTimeout(t *transaction) {
	s := t.state
	if s == nil || !s.ongoing() {
		t.abortAt = time.Time{}
		return
	}
	if t.abortAt.IsZero() {
		// The start may be by another broker's clock, so it can only shorten the wait.
		age := min(max(c.now.UnixMilli-s.started, 0), int64(s.timeoutMillis))
		t.abortAt = c.now.Clock.Add(time.Duration(int64(s.timeoutMillis)-age) * time.Millisecond)
	}
	if c.due(t, t.abortAt) && c.mayStartWrite(t) {
		if t.retryAt.Before(t.abortAt) {
			c.env.Logger.Info("aborting a transaction that has timed out", "transactional_id", t.id, "timeout_ms", s.timeoutMillis)
		}
		c.decide(t, decision{raise: true})
	}
}
