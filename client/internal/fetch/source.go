package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
)

const (
	// maxResponses bounds memory: for each broker, one response being consumed and
	// one on its way or waiting.
	maxResponses = 2
	// maxEpochWait is how long to wait for newer metadata when a position's epoch is newer than the leader's.
	// After that, the position is assumed to come from another cluster.
	maxEpochWait = time.Minute
)

// source reads the partitions that one broker serves, with one request at a time.
type source struct {
	*Fetcher
	broker  int32
	wake    wakeup.Signal
	session session
	// responses counts those with a chunk in the queue. It needs the lock.
	responses int
}

func (s *source) run() {
	for s.ctx.Err() == nil {
		s.mu.Lock()
		exchange, pause, needed := s.plan()
		if !needed {
			delete(s.sources, s.broker)
		}
		s.mu.Unlock()
		switch {
		case !needed:
			return
		case exchange != nil:
			exchange()
		default:
			s.await(s.wake, pause)
		}
	}
}

// plan prepares the next request, to be made without the lock, or says how long to
// wait for one. It also reports whether the broker still serves any partition.
func (s *source) plan() (exchange func(), pause time.Duration, needed bool) {
	var unpositioned, unchecked, ready []partitionRef
	now, pause := time.Now(), time.Hour
	for _, p := range s.partitions {
		if p.replica == s.broker && now.After(p.replicaUntil) {
			s.redirect(p, -1)
		}
		if p.broker() != s.broker {
			continue
		}
		needed = true
		if p.needsValidation && p.leader.Epoch < p.position.Epoch && !now.Before(p.notBefore) {
			s.awaitEpoch(p, now)
		}
		switch {
		case now.Before(p.notBefore):
			pause = min(pause, p.notBefore.Sub(now))
		case p.start.Kind == AtCommit:
		case !p.hasPosition():
			unpositioned = append(unpositioned, p.ref())
		case p.needsValidation:
			unchecked = append(unchecked, p.ref())
		case p.held:
			pause = min(pause, heldPause)
		case !p.paused:
			ready = append(ready, p.ref())
		}
	}
	switch {
	case len(unpositioned) > 0:
		exchange = s.listOffsets(unpositioned)
	case len(unchecked) > 0:
		exchange = s.checkEpochs(unchecked)
	case len(ready) > 0 && s.responses < maxResponses:
		// The long poll ends when a partition's backoff does, so that the partition is not delayed further.
		exchange = s.fetch(ready, min(s.config.MaxWait, pause+time.Millisecond))
	}
	return exchange, pause, needed
}

func (s *source) awaitEpoch(p *partition, now time.Time) {
	if p.behindSince.IsZero() {
		p.behindSince = now
	}
	if p.leader.Epoch >= 0 && now.Sub(p.behindSince) < maxEpochWait {
		s.retry(p)
		return
	}
	s.seek(p, Start{Kind: AtOffset, Position: Position{Offset: p.position.Offset, Epoch: -1}})
}

// retry backs a partition off briefly, while its leader is looked up again.
func (s *source) retry(p *partition) {
	p.notBefore = time.Now().Add(retryPause)
	s.config.Cluster.Refresh()
}

// handleError handles a broker's error for one partition.
func (s *source) handleError(p *partition, err error) {
	if kerr.IsRetriable(err) || p.chunks > 0 {
		s.retry(p)
	} else {
		s.fail(p, err)
	}
}

// lookUp returns a function that sends a request about some partitions, and retries those that the response
// omits. read runs under the lock. It passes each result to a resolver, which handles errors and returns the
// partition if it is to be updated.
func (s *source) lookUp(request kmsg.Request, refs []partitionRef, read func(kmsg.Response, resolver)) func() {
	return func() {
		response, err := s.pool.Do(s.ctx, s.broker, request)
		open := make(map[Partition]partitionRef, len(refs))
		for _, t := range refs {
			open[t.name] = t
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil {
			s.config.Logger.Debug("the consumer could not look up offsets", "broker", s.broker, "error", err)
		} else {
			read(response, func(name Partition, code int16) *partition {
				t := open[name]
				delete(open, name)
				if !t.valid() {
					return nil
				}
				if code != 0 {
					s.handleError(t.partition, kerr.ErrorForCode(code))
					return nil
				}
				return t.partition
			})
		}
		for _, t := range open {
			s.unanswered(t, err)
		}
	}
}

// unanswered handles a partition whose request failed as a whole, or left it out.
func (s *source) unanswered(t partitionRef, err error) {
	switch {
	case !t.valid():
	case t.replica >= 0:
		s.redirect(t.partition, -1)
		s.retry(t.partition)
	case err == nil || cluster.Retriable(err) || s.ctx.Err() != nil:
		s.retry(t.partition)
	default:
		s.handleError(t.partition, err)
	}
}

type resolver func(name Partition, code int16) *partition

// The times that stand for the ends of a log in ListOffsets.
const latestTime, earliestTime = -1, -2

func (s *source) listOffsets(refs []partitionRef) func() {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = s.isolation()
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, t := range refs {
		entry := kmsg.NewListOffsetsRequestTopicPartition()
		entry.Partition, entry.CurrentLeaderEpoch, entry.Timestamp = t.name.Partition, t.leader.Epoch, max(t.start.Millis, 0)
		switch t.start.Kind {
		case AtEarliest:
			entry.Timestamp = earliestTime
		case AtLatest:
			entry.Timestamp = latestTime
		}
		byTopic[t.name.Topic] = append(byTopic[t.name.Topic], entry)
	}
	for topic, entries := range byTopic {
		request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: entries})
	}
	return s.lookUp(request, refs, func(response kmsg.Response, resolve resolver) {
		for _, topic := range response.(*kmsg.ListOffsetsResponse).Topics {
			for _, answer := range topic.Partitions {
				switch p := resolve(Partition{topic.Topic, answer.Partition}, answer.ErrorCode); {
				case p == nil:
				case answer.Offset >= 0:
					s.seek(p, Start{Kind: AtOffset, Position: Position{answer.Offset, answer.LeaderEpoch}})
					p.needsValidation = p.leader.Broker != s.broker && p.position.Epoch >= 0
				case p.start.Kind == AtTime: // No record is that late.
					s.seek(p, Start{Kind: AtLatest})
				default:
					s.retry(p)
				}
			}
		}
	})
}

// checkEpochs asks where each position's epoch ends in the leader's log. If that is
// before the position, the consumer has read records that the log no longer has.
func (s *source) checkEpochs(refs []partitionRef) func() {
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	byTopic := map[string][]kmsg.OffsetForLeaderEpochRequestTopicPartition{}
	for _, t := range refs {
		byTopic[t.name.Topic] = append(byTopic[t.name.Topic], kmsg.OffsetForLeaderEpochRequestTopicPartition{
			Partition: t.name.Partition, CurrentLeaderEpoch: t.leader.Epoch, LeaderEpoch: t.position.Epoch,
		})
	}
	for topic, entries := range byTopic {
		request.Topics = append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic, Partitions: entries})
	}
	return s.lookUp(request, refs, func(response kmsg.Response, resolve resolver) {
		for _, topic := range response.(*kmsg.OffsetForLeaderEpochResponse).Topics {
			for _, answer := range topic.Partitions {
				p := resolve(Partition{topic.Topic, answer.Partition}, answer.ErrorCode)
				if p == nil {
					continue
				}
				if answer.EndOffset >= 0 && answer.EndOffset < p.position.Offset {
					s.truncate(p, answer.EndOffset, Start{Kind: AtOffset, Position: Position{answer.EndOffset, answer.LeaderEpoch}})
				}
				p.needsValidation = false
			}
		}
	})
}

func (s *source) isolation() int8 {
	if s.config.ReadCommitted {
		return 1
	}
	return 0
}
