package fetch

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/consumer"
)

// session mirrors what the broker remembers of earlier fetches, so that a request
// names only the partitions that have changed. The zero value asks for a new one.
type session struct {
	id, epoch int32
	known     map[sessionKey]fetchState
}

// sessionKey includes the topic ID, so that a topic that was created again is a new entry.
type sessionKey struct {
	Partition
	topicID [16]byte
}

// fetchState is what a request asked for one partition.
type fetchState struct {
	ref         partitionRef
	offset      int64
	leaderEpoch int32
}

// restart makes the next request a full one, which also closes the old session.
func (s *session) restart() { s.epoch, s.known = 0, nil }

func (s *session) advance(id int32, states map[sessionKey]fetchState) {
	s.id = id
	if id == 0 { // The broker has no room for a session.
		s.restart()
		return
	}
	s.epoch, s.known = s.epoch%math.MaxInt32+1, states
}

func (s *source) fetch(ready []partitionRef, wait time.Duration) func() {
	states := make(map[sessionKey]fetchState, len(ready))
	for _, t := range ready {
		states[sessionKey{t.name, t.topicID}] = fetchState{t, t.ahead.Offset, t.leader.Epoch}
	}
	return func() {
		answer, err := s.pool.Do(s.ctx, s.broker, s.fetchRequest(states, wait))
		if err != nil {
			s.config.Logger.Debug("the consumer could not fetch", "broker", s.broker, "error", err)
			s.session.restart()
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, t := range ready {
				s.unanswered(t, err)
			}
			return
		}
		response := answer.(*kmsg.FetchResponse)
		if response.ErrorCode != 0 {
			s.config.Logger.Debug("the consumer's fetch session ended", "broker", s.broker, "error", kerr.ErrorForCode(response.ErrorCode))
			if s.session.epoch == 0 {
				s.config.Cluster.Refresh()
				s.await(nil, retryPause)
			}
			s.session = session{}
			return
		}
		s.session.advance(response.SessionID, states)
		s.deliver(unpack(response, states))
	}
}

func (s *source) fetchRequest(states map[sessionKey]fetchState, wait time.Duration) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.IsolationLevel, request.Rack = -1, s.isolation(), s.config.Rack
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), s.config.MinBytes, s.config.MaxBytes
	request.SessionID, request.SessionEpoch = s.session.id, s.session.epoch

	places := map[string]int{}
	for at, w := range states {
		if s.session.known[at] == w {
			continue
		}
		i, listed := places[at.Topic]
		if !listed {
			i, places[at.Topic] = len(request.Topics), len(request.Topics)
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: at.Topic, TopicID: at.topicID})
		}
		entry := kmsg.NewFetchRequestTopicPartition()
		entry.Partition, entry.CurrentLeaderEpoch = at.Partition.Partition, w.leaderEpoch
		entry.FetchOffset, entry.PartitionMaxBytes = w.offset, s.config.MaxPartitionBytes
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, entry)
	}
	// Without a session the broker fills a response in the request's order, so that must vary.
	rand.Shuffle(len(request.Topics), func(i, j int) { request.Topics[i], request.Topics[j] = request.Topics[j], request.Topics[i] })
	for at := range s.session.known {
		if _, wanted := states[at]; !wanted {
			request.ForgottenTopics = append(request.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{Topic: at.Topic, TopicID: at.topicID, Partitions: []int32{at.Partition.Partition}})
		}
	}
	return request
}

// partitionResult is one partition's part of a response: an error code, a chunk, or corruption.
type partitionResult struct {
	fetchState
	code    int16
	replica int32
	// high and stable are the high watermark and the last stable offset.
	high, stable int64
	chunk        *chunk
	corrupt      error
}

// unpack checks the batches of a response. That is the slow part, and needs no lock.
func unpack(response *kmsg.FetchResponse, states map[sessionKey]fetchState) (results []partitionResult) {
	type label struct {
		name      string
		id        [16]byte
		partition int32
	}
	asked := make(map[label]fetchState, len(states))
	for at, w := range states {
		if response.Version >= 13 {
			asked[label{id: at.topicID, partition: at.Partition.Partition}] = w
		} else {
			asked[label{name: at.Topic, partition: at.Partition.Partition}] = w
		}
	}
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			key := label{topic.Topic, topic.TopicID, answer.Partition}
			w, wanted := asked[key]
			delete(asked, key)
			if !wanted {
				continue
			}
			d := partitionResult{fetchState: w, code: answer.ErrorCode, replica: answer.PreferredReadReplica, high: answer.HighWatermark, stable: answer.LastStableOffset}
			if d.code == 0 {
				d.chunk, d.corrupt = newChunk(answer.RecordBatches, w.offset, d.high)
			}
			if d.chunk != nil {
				d.chunk.filter = consumer.NewBatchFilter(answer.AbortedTransactions)
			}
			results = append(results, d)
		}
	}
	return results
}

func (s *source) deliver(results []partitionResult) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := &response{source: s}
	for _, d := range results {
		if !d.ref.valid() {
			continue
		}
		p := d.ref.partition
		if d.code == 0 {
			p.topicIDConfirmed, p.end = true, d.high
			if s.config.ReadCommitted {
				p.end = d.stable
			}
		}
		// An error is not reported while earlier records are queued. A later fetch meets it again.
		switch {
		case d.chunk != nil:
			d.chunk.partition, d.chunk.from = p, from
			p.ahead = d.chunk.end
			p.chunks++
			from.chunks++
			s.queue = append(s.queue, d.chunk)
		case p.replica >= 0 && (d.code != 0 || d.corrupt != nil):
			s.unanswered(d.ref, nil)
		case d.code == 0 && d.replica >= 0 && d.replica != s.broker && p.replica < 0:
			s.redirect(p, d.replica)
		case d.corrupt != nil:
			s.handleError(p, d.corrupt)
		case d.code == kerr.OffsetOutOfRange.Code && p.chunks == 0:
			s.reset(p, kerr.OffsetOutOfRange)
		case d.code == kerr.CorruptMessage.Code:
			s.handleError(p, ErrCorrupt)
		case d.code == kerr.UnknownServerError.Code:
			s.retry(p)
		case d.code != 0:
			s.handleError(p, kerr.ErrorForCode(d.code))
		}
	}
	if from.chunks > 0 {
		s.responses++
		s.config.Wake()
	}
}
