package replica

import (
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage"
)

// holdLimit is how long requests wait for the log to open or to be cut. They hold
// their connections' credit, so after that they are refused instead.
const holdLimit = time.Second

// maxTail bounds the leader epochs in an answer to Inspect.
const maxTail = 64

// replica is one life of the actor.
type replica struct {
	host   Host
	room   *disk.SpaceBudget
	topic  string
	id     messages.PartitionID
	name   string
	memory *memory
	ctx    *stage.Context

	// view is the metadata last acted on. partition is nil if it does not assign
	// the partition to this broker.
	view      *metadata.View
	partition *metadata.Partition
	settings  *settings.Topic

	// log is nil until it is open.
	log *storage.Log
	// unclaimed is the log between its opening in the background and the actor's hearing of it.
	unclaimed *storage.Log
	// unopenable is true while attempts to open the log fail.
	unopenable bool
	// damageReported and writesFail keep one fault to one line in the broker's log.
	damageReported, writesFail bool
	jobAlarm                   *stage.Alarm

	// held waits for the log, until holdTimer fires.
	held      []messages.Aborter
	holdTimer stage.Timer
	// loading waits for the disk.
	loading []*messages.Read

	// At most one of leader and follower is set.
	leader   *leader
	follower *follower
	// withdrawing is true while a withdrawal is with the controller or waits to be resent.
	withdrawing bool

	// queued is the appends of this wake, which go to the log in one write.
	queued  []*messages.Append
	entries []storage.Entry

	closing bool
}

func (r *replica) Start(ctx *stage.Context) {
	r.ctx = ctx
	r.jobAlarm = ctx.NewAlarm(func() {}) // Idle follows every message.
	r.refresh()
	r.hold()
	r.open(firstRetry)
}

func (r *replica) Receive(_ *stage.Context, message any) {
	// Acting on the broker's latest view, not on the last one sent here, means that
	// a replica is never behind the Metadata answer that a client came with.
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
		if r.follower != nil && r.follower.leader == m.Leader {
			r.ask(false)
		}
	case closing:
		r.closing = true
	case messages.Aborter:
		r.serve(m)
	}
}

func (r *replica) serve(request messages.Aborter) {
	if !r.logReady() {
		// A follower's fetch covers many partitions, and their commits must not wait for this one.
		if read, ok := request.(*messages.Read); r.holdTimer == nil || ok && read.Follower != nil {
			request.Abort()
		} else {
			r.held = append(r.held, request)
		}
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
		r.admit(m)
	case *messages.DescribeProducers:
		r.describeProducers(m)
	case *messages.Inspect:
		r.inspect(m)
	default:
		request.Abort()
	}
}

// Idle implements [stage.Idler].
func (r *replica) Idle(*stage.Context) {
	r.writeQueued()
	r.startJobs()
	r.show()
}

func (r *replica) Stop(ctx *stage.Context) {
	set(&r.memory.meter.role, int64(stats.RoleOffline))
	// Each step is deferred, so that a panic in one does not skip the others.
	defer r.closeLog(ctx)
	defer r.abortHeld()
	defer r.resign()
	defer r.unfollow()
	for _, m := range r.loading {
		m.Abort()
	}
	for _, a := range r.queued {
		if a != nil {
			a.Abort()
		}
	}
}

func (r *replica) logReady() bool { return r.log != nil && !r.log.Busy() }

// hold makes requests wait for the log.
func (r *replica) hold() {
	if r.holdTimer == nil {
		r.holdTimer = r.ctx.After(holdLimit, r.abortHeld)
	}
}

// release serves the requests that waited for the log.
func (r *replica) release() {
	for len(r.held) > 0 && r.logReady() {
		request := r.held[0]
		r.Receive(r.ctx, request)
		r.held = r.held[1:]
	}
	if r.logReady() {
		r.abortHeld()
	}
}

func (r *replica) abortHeld() {
	held := r.held
	if r.holdTimer != nil {
		r.holdTimer.Stop()
	}
	r.held, r.holdTimer = nil, nil
	for _, request := range held {
		request.Abort()
	}
}

func (r *replica) inspect(m *messages.Inspect) {
	// No election may rest on a log whose loss the controller has yet to hear of.
	if r.partition == nil || r.memory.lost {
		m.Abort()
		return
	}
	// An election may rest on this answer, so a later loss must be reported again.
	r.memory.withdrawn = false
	m.Reply.Send(messages.ReplicaState{
		LeaderEpoch: r.partition.LeaderEpoch, LastEpoch: r.log.LastEpoch(),
		LogStartOffset: r.log.StartOffset(), HighWatermark: r.log.HighWatermark(), LogEndOffset: r.log.EndOffset(),
		SizeBytes: r.log.Size(), Damaged: r.log.Err() != nil, Tail: r.tail(),
	})
}

// tail gives [messages.ReplicaState.Tail].
func (r *replica) tail() (tail []messages.EpochEnd) {
	offset := max(r.log.HighWatermark()-1, r.log.StartOffset())
	for offset < r.log.EndOffset() && len(tail) < maxTail {
		end := r.log.EpochEnd(r.log.EpochAt(offset))
		if end.EndOffset <= offset {
			break
		}
		tail, offset = append(tail, end), end.EndOffset
	}
	return tail
}
