package fetchsession

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// storageErrorVersion is the first version of Fetch whose clients know KAFKA_STORAGE_ERROR.
	storageErrorVersion = 6
	// watermarkDelay is how long a follower's new high watermark waits for batches to go
	// with. If it were sent at once, every write would cost a second round trip.
	watermarkDelay = 10 * time.Millisecond
)

// step is what the caller of [fetch.next] has to do.
type step uint8

const (
	readWave   step = iota // read the partitions of fetch.wave, and then call acceptWave
	setTimer               // respond after fetch.maxWait at the latest, instead of any earlier time
	wait                   // call beginRound when a partition has become dirty
	beginRound             // call beginRound now
	respond                // call buildResponse, and then end
)

// urgency says when a fetch that has less than minBytes is answered. It only rises.
type urgency uint8

const (
	afterMaxWait urgency = iota + 1
	afterWatermarkDelay
	atOnce
)

// fetch is the request that a session is serving.
//
// It goes in rounds, each of which reads the dirty partitions, and waits between them. A round goes in
// waves, whose reads run in parallel and whose limits add up to no more than the room left in the response.
type fetch struct {
	set                *partitionSet
	version            int16
	incremental        bool
	needsEveryAnswer   bool
	minBytes, maxBytes int
	maxWait            time.Duration

	// wave is part of round, and unread is the part after it.
	round, wave, unread []*partition
	// touched has the partitions of all rounds so far, and bytes is the size of their leases.
	touched []*partition
	bytes   int
	// full is true once the response has no room for another batch.
	full bool
	// timerFor is the urgency for which the timer was set, or 0.
	urgency, timerFor urgency
	response          wire.FetchResponse
}

// begin starts the first round of a request that the set has taken in. It reuses the slices of the last fetch.
func (f *fetch) begin(set *partitionSet, request Request) {
	*f = fetch{
		set: set, version: request.Version, incremental: IsIncremental(request.FetchRequest), needsEveryAnswer: set.needsEveryAnswer(request), urgency: afterMaxWait,
		minBytes: min(int(request.MinBytes), request.Limit), maxBytes: request.Limit, maxWait: time.Duration(request.MaxWaitMillis) * time.Millisecond,
		round: f.round, touched: f.touched[:0], response: f.response,
	}
	if f.maxWait <= 0 || len(set.all) == 0 {
		f.urgency = atOnce
	}
	f.beginRound()
}

func (f *fetch) beginRound() {
	f.round, f.set.dirty = f.set.dirty, f.round[:0]
	f.unread = f.round
	slices.SortFunc(f.round, byRank)
	for _, p := range f.round {
		f.bytes -= p.dropLease()
		if !p.inFetch {
			f.touched = append(f.touched, p)
		}
		p.dirty, p.inFetch = false, true
	}
}

func byRank(a, b *partition) int { return cmp.Compare(a.rank, b.rank) }

func (f *fetch) next() step {
	switch {
	case len(f.unread) > 0:
		f.planWave()
		return readWave
	case f.urgency == atOnce || f.bytes >= f.minBytes:
		return respond
	case f.urgency == f.timerFor:
		return wait
	case f.urgency == afterWatermarkDelay:
		f.maxWait = min(f.maxWait, watermarkDelay)
	}
	f.timerFor = f.urgency
	return setTimer
}

// planWave shares out the room in the response. A full response has none, but its partitions are
// still read, so that the reader learns their offsets and a leader learns its follower's.
func (f *fetch) planWave() {
	room, n := max(f.maxBytes-f.bytes, 0), 0
	if f.full {
		room = 0
	}
	for ; n < len(f.unread) && (n == 0 || f.full || int(f.unread[n].maxBytes) <= room); n++ {
		p := f.unread[n]
		p.limit = min(p.maxBytes, int32(room))
		room -= int(p.limit)
	}
	f.wave, f.unread = f.unread[:n], f.unread[n:]
}

// read returns the request for one partition of the wave.
func (f *fetch) read(p *partition) messages.Read {
	return messages.Read{
		Offset: p.offset, MaxBytes: p.limit, AtLeastOne: f.bytes == 0, Isolation: f.set.isolation, Watch: p.watch, Reply: p.reply,
		LeaderEpoch: p.leaderEpoch, LastFetchedEpoch: p.lastEpoch, Follower: f.set.follower, FollowerLogStart: p.logStart,
	}
}

// acceptWave takes the wave's answers in order. If the response was empty, each read was
// allowed one batch over its limit, but only the first may keep it.
func (f *fetch) acceptWave() {
	for _, p := range f.wave {
		records := &p.answer.Records
		if p.unanswered() {
			if records.Code != 0 {
				f.urgency = atOnce
			}
			continue
		}
		if lease := records.Lease; lease != nil && f.bytes > 0 && lease.Len() > min(int(p.limit), f.maxBytes-f.bytes) {
			p.dropLease()
			records.More = true
		} else if lease != nil {
			f.bytes += lease.Len()
		}
		f.full = f.full || f.bytes > 0 && (f.bytes >= f.maxBytes || records.More && p.limit < p.maxBytes)
		switch {
		case records.Code != 0 || records.Diverging != nil || records.More:
			f.urgency = atOnce
		case f.set.follower == nil:
		case records.LogStartOffset != p.sent.logStart: // DeleteRecords waits for followers to move their log start.
			f.urgency = atOnce
		case records.HighWatermark != p.sent.highWatermark: // A follower that leads next must know what is committed.
			f.urgency = max(f.urgency, afterWatermarkDelay)
		}
	}
}

// buildResponse lists all partitions for a full fetch, and those that have changed for an incremental one.
// A partition whose replica has not answered counts as unchanged, unless the client has to look elsewhere for it.
func (f *fetch) buildResponse() *wire.FetchResponse {
	f.response = wire.FetchResponse{Version: f.version, SessionID: f.set.id, Partitions: f.response.Partitions[:0]}
	slices.SortFunc(f.touched, byRank)
	for _, p := range f.touched {
		records := &p.answer.Records
		if p.unanswered() {
			if !f.incremental && p.offset >= p.sent.lastStable {
				// The client would conclude that it has read everything.
				p.sent = offsets{-1, -1, -1}
			}
			*records = messages.Records{Code: records.Code, HighWatermark: p.sent.highWatermark, LastStableOffset: p.sent.lastStable, LogStartOffset: p.sent.logStart}
		}
		if f.incremental && !needsAction(records) && offsetsOf(records) == p.sent {
			continue
		}
		// An error comes with no offsets, but a follower that is out of range needs to know where to start.
		if records.Code != 0 && f.set.follower == nil {
			records.HighWatermark, records.LastStableOffset, records.LogStartOffset = -1, -1, -1
		}
		if records.Code == kerr.KafkaStorageError.Code && f.version < storageErrorVersion {
			records.Code = kerr.NotLeaderForPartition.Code
		}
		if records.Code == 0 && records.Aborted == nil && f.set.isolation == messages.ReadCommitted {
			records.Aborted = []messages.AbortedTransaction{}
		}
		p.sent, f.response.Partitions = offsetsOf(records), append(f.response.Partitions, &p.answer)
	}
	return &f.response
}

// end forgets the answers, whose leases have passed to the response.
func (f *fetch) end() {
	for _, p := range f.touched {
		records := &p.answer.Records
		if needsAction(records) || records.More || p.unanswered() {
			f.set.markDirty(p)
		}
		if records.Lease != nil && f.incremental {
			f.set.moveToBack(p)
		}
		p.inFetch, p.answer.Records, p.answer.Leader = false, messages.Records{}, wire.Leader{}
	}
}
