package replica

import (
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// A client that asks about an offset or an epoch beyond the log is either mistaken, or has it
// from a new leader of whom this one has not heard. If it is told that it is out of range, it gives
// up its position, and reads records twice or skips them. So it is told that only once the
// controller has confirmed, after the request came, that this replica still leads.

// maxUnconfirmed bounds the requests that wait for the next confirmation.
const maxUnconfirmed = 4096

// confirmation holds such requests while the leader asks the controller.
type confirmation struct {
	// covered came before the controller was asked, and waiting came afterwards.
	covered, waiting []messages.Aborter
	// asking is true from a report until the pause after its answer has ended.
	asking bool
	// overdue is true from when a report has gone unanswered for holdLimit until one succeeds. Requests
	// are then refused at once, since each holds up the other partitions of its fetch.
	overdue bool
}

// deferUntilConfirmed takes over a request that reaches beyond the log, and reports true,
// unless this replica is known to lead.
func (r *replica) deferUntilConfirmed(request messages.Aborter) bool {
	c := &r.leader.confirmation
	switch {
	case len(r.partition.Replicas) == 1 || len(c.covered) > 0 && c.covered[0] == request: // confirm is serving it.
		return false
	case c.overdue || len(c.waiting) >= maxUnconfirmed:
		request.Abort()
	default:
		c.waiting = append(c.waiting, request)
	}
	if !c.asking {
		r.confirm(r.leader)
	}
	return true
}

// confirm proposes the ISR as it is, which the controller accepts only from the leader.
// Since that changes nothing, the ISR tracker need not know of it.
func (r *replica) confirm(l *leader) {
	c := &l.confirmation
	c.asking, c.covered, c.waiting = true, c.waiting, nil
	report := peer.ReplicaReport{PartitionEpoch: r.partition.Epoch}
	for _, node := range r.partition.ISR {
		report.ISR = append(report.ISR, messages.Follower{Node: node, BrokerEpoch: metadata.NoBrokerEpoch})
	}
	timeout := r.ctx.After(holdLimit, func() {
		c.overdue = true
		c.abort()
	})
	r.report(report, func(code messages.Code) {
		timeout.Stop()
		r.refresh()
		if code != 0 {
			abortAll(&c.covered)
		}
		c.overdue = c.overdue && code != 0
		// Serving a request may end the leadership, which aborts the rest.
		for len(c.covered) > 0 {
			r.serve(c.covered[0])
			c.covered = c.covered[min(1, len(c.covered)):]
		}
		// Each report costs a write to the registry.
		r.ctx.After(reportPause, func() {
			r.refresh()
			c.asking = false
			if len(c.waiting) > 0 {
				r.confirm(l)
			}
		})
	})
}

func (c *confirmation) abort() {
	abortAll(&c.covered)
	abortAll(&c.waiting)
}
