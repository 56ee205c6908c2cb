package replica

import (
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage"
)

// holdLimit is how long requests wait for the log to be opened or cut. They hold
// their connections' credit, so after that they are refused instead.
const holdLimit = time.Second

// phase is what one life of the actor is doing. The order matters: the log exists from
// cutting on, can answer requests from damaged on, and can be written from standby on.
// A replica that changes its role passes through standby.
type phase uint8

const (
	opening    phase = iota // the log is being recovered in the background
	openFailed              // as opening, after an attempt that failed
	cutting                 // the log is being truncated or emptied in the background
	damaged                 // the log has a hole, which has been reported
	standby                 // the log is open, and the replica neither leads nor follows
	leading
	following
)

// replica is one life of the actor. A broker may hold 100,000 of them, most of them idle,
// so its maps and slices are allocated on first use.
type replica struct {
	host   Host
	space  *disk.SpaceBudget
	topic  string
	id     messages.PartitionID
	name   string
	memory *memory
	ctx    *stage.Context
	// alarm serves the deadlines of held requests, of the leader and of the log's jobs.
	alarm *stage.Alarm
	localMetadata

	phase phase
	// log is set from cutting on, leader only while leading, and follower only while following.
	log      *storage.Log
	leader   *leader
	follower *follower
	// justOpened is the log from when the background has opened it until the actor hears of that.
	justOpened *storage.Log

	// held waits until the log can be used, or until holdUntil.
	held      []messages.Aborter
	holdUntil time.Time
	// loading has the reads that wait for the disk.
	loading []*messages.Read
	// queued has the appends that will go to the log in the next write. It is empty whenever the actor is idle.
	queued  []*messages.Append
	entries []storage.Entry

	// withdrawing is true while a withdrawal is with the controller or waits to be sent again.
	withdrawing bool
	// writesFail is true if the last write failed, so that a run of failures is logged once.
	writesFail bool
	// syncOnStop is true once [Handle.Close] has been called.
	syncOnStop bool
}

func (r *replica) Start(ctx *stage.Context) {
	r.ctx, r.alarm, r.holdUntil = ctx, ctx.NewAlarm(r.checkDeadlines), ctx.Now().Add(holdLimit)
	r.applyView(r.host.View())
	// If the topic is gone, the actor is about to be stopped.
	if r.topicSettings != nil {
		ctx.OnExit(r.closeJustOpened)
		r.open(firstRetry)
	}
}

func (r *replica) Receive(_ *stage.Context, message any) {
	r.refresh()
	if a, ok := message.(*messages.Append); ok && r.logReady() {
		r.queue(a)
		return
	}
	r.writeQueued()
	switch m := message.(type) {
	case *messages.Fetched:
		r.fetched(m)
	case FetcherRestarted:
		if r.phase == following && r.follower.leader == m.Leader {
			r.sendPosition(false)
		}
	case syncOnStop:
		r.syncOnStop = true
	case messages.Aborter:
		r.serve(m)
	}
}

func (r *replica) serve(request messages.Aborter) {
	if !r.logReady() {
		r.hold(request)
		return
	}
	switch m := request.(type) {
	case *messages.Read:
		r.read(m, 0, nil)
	case *messages.FindOffset:
		r.findOffset(m)
	case *messages.FindEpochEnd:
		r.findEpochEnd(m)
	case *messages.DeleteRecords:
		r.deleteRecords(m)
	case *messages.VerifyTransaction:
		r.verify(producerRequest{verify: m, transaction: m.Transaction, producer: m.ProducerID, epoch: m.ProducerEpoch})
	case *messages.DescribeProducers:
		r.describeProducers(m)
	case *messages.Inspect:
		r.inspect(m)
	default:
		request.Abort()
	}
}

func (r *replica) Idle(*stage.Context) {
	r.writeQueued()
	r.startJobs()
	r.updateGauges()
}

func (r *replica) Stop(*stage.Context) {
	setGauge(&r.memory.meter.role, int64(stats.RoleOffline))
	// Each step is deferred, so that a panic in one does not skip the others.
	defer r.closeLog()
	defer abortAll(&r.held)
	defer r.stopLeading()
	defer r.stopFollowing()
	abortAll(&r.loading)
	for _, a := range r.queued {
		if a != nil {
			a.Abort()
		}
	}
}

func (r *replica) logReady() bool { return r.phase >= damaged }

// takeRole leads, follows or does neither, as the metadata and the state of the log allow.
func (r *replica) takeRole() {
	p := r.partition
	switch {
	case p == nil || p.Leader == messages.NoNode || !r.sound() || p.Leader != r.self.Node && r.log.StartInDoubt():
		r.stopLeading()
		r.stopFollowing()
		r.repair()
	case p.Leader == r.self.Node:
		r.stopFollowing()
		r.lead()
	default:
		r.stopLeading()
		r.follow()
	}
}

// checkDeadlines runs when the alarm rings. The log's jobs start in Idle, which follows.
func (r *replica) checkDeadlines() {
	r.refresh()
	now := r.ctx.Now()
	if !now.Before(r.holdUntil) {
		abortAll(&r.held)
	} else if len(r.held) > 0 {
		r.alarm.By(r.holdUntil)
	}
	if r.phase == leading {
		r.advance(now)
		r.wakeBy(r.leader.awaitingCommit.expire(now))
	}
}

// wakeBy sets the alarm, unless the deadline is zero.
func (r *replica) wakeBy(deadline time.Time) {
	if !deadline.IsZero() {
		r.alarm.By(deadline)
	}
}

// hold makes a request wait for the log. A follower's read is refused instead, because its
// fetch covers many partitions, whose commits must not wait for this one.
func (r *replica) hold(request messages.Aborter) {
	read, isRead := request.(*messages.Read)
	if r.phase == openFailed || isRead && read.Follower != nil || !r.ctx.Now().Before(r.holdUntil) {
		request.Abort()
		return
	}
	r.held = append(r.held, request)
	r.alarm.By(r.holdUntil)
}

// serveHeld serves the requests that waited for the log. Each stays in held until it has
// been served, so that a panic leaves none unanswered.
func (r *replica) serveHeld() {
	for len(r.held) > 0 && r.logReady() {
		r.Receive(r.ctx, r.held[0])
		r.held[0], r.held = nil, r.held[1:]
	}
}

// abortAll empties a list of requests, and aborts them.
func abortAll[T messages.Aborter](list *[]T) {
	requests := *list
	*list = nil
	for _, request := range requests {
		request.Abort()
	}
}
