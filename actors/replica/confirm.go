package replica

import (
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// A client that asks about an offset or an epoch beyond the log is either mistaken, or
// has it from a successor of whom this leader has not heard. Told that it is out of
// range, it gives up its position, and reads records twice or skips them. So it is
// told only after the controller has confirmed, since it asked, that this replica leads.

// maxUnconfirmed bounds the requests that wait for one question.
const maxUnconfirmed = 4096

// confirmation is a leader's dealings with the controller on behalf of such clients.
type confirmation struct {
	// covered came before the question that is out, and waiting after it.
	covered, waiting []messages.Aborter
	// busy is true from a question until the pause after its answer.
	busy bool
	// failing is true since a question went unanswered for holdLimit. Requests are then
	// refused at once, as each holds up the other partitions of its fetch.
	failing bool
	// given is true while the covered requests are served.
	given bool
}

// awaitsConfirmation takes over a request that reaches beyond the log, and reports
// true, unless this replica is known to lead.
func (r *replica) awaitsConfirmation(request messages.Aborter) bool {
	c := &r.leader.confirmation
	if c.given || len(r.partition.Replicas) == 1 {
		return false
	}
	if c.failing || len(c.waiting) >= maxUnconfirmed {
		request.Abort()
	} else {
		c.waiting = append(c.waiting, request)
	}
	if !c.busy {
		r.confirm(r.leader)
	}
	return true
}

// confirm proposes the ISR as it is, which the controller accepts only from the leader.
// Since that changes nothing, the quorum need not know of it.
func (r *replica) confirm(l *leader) {
	c := &l.confirmation
	c.busy, c.covered, c.waiting = true, c.waiting, nil
	report := peer.ReplicaReport{PartitionEpoch: r.partition.Epoch}
	for _, node := range r.partition.ISR {
		report.ISR = append(report.ISR, messages.Follower{Node: node, BrokerEpoch: metadata.NoBrokerEpoch})
	}
	overdue := r.ctx.After(holdLimit, func() {
		c.failing = true
		c.abort()
	})
	r.report(report, func(code messages.Code) {
		overdue.Stop()
		r.refresh()
		if r.leader != l {
			return
		}
		c.given, c.failing = code == 0, c.failing && code != 0
		for ; len(c.covered) > 0; c.covered = c.covered[1:] {
			if c.given {
				r.serve(c.covered[0])
			} else {
				c.covered[0].Abort()
			}
		}
		c.given, c.covered = false, nil
		// Each question costs a write to the registry.
		r.ctx.After(proposalPause, func() {
			r.refresh()
			c.busy = false
			if r.leader == l && len(c.waiting) > 0 {
				r.confirm(l)
			}
		})
	})
}

func (c *confirmation) abort() {
	requests := slices.Concat(c.covered, c.waiting)
	c.covered, c.waiting = nil, nil
	for _, request := range requests {
		request.Abort()
	}
}
