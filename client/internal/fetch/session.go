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
	known     map[slot]wish
}

// slot is a partition of one incarnation of a topic.
type slot struct {
	Partition
	topicID [16]byte
}

// wish is what was asked of a slot.
type wish struct {
	ticket      ticket
	offset      int64
	leaderEpoch int32
}

// restart makes the next request a full one, which also closes the old session.
func (s *session) restart() { s.epoch, s.known = 0, nil }

func (s *session) advance(id int32, wishes map[slot]wish) {
	s.id = id
	if id == 0 { // The broker has no room for a session.
		s.restart()
		return
	}
	s.epoch, s.known = s.epoch%math.MaxInt32+1, wishes
}

func (s *source) fetch(ready []ticket, wait time.Duration) func() {
	wishes := make(map[slot]wish, len(ready))
	for _, t := range ready {
		wishes[slot{t.name, t.topicID}] = wish{t, t.ahead.Offset, t.leader.Epoch}
	}
	return func() {
		answer, err := s.pool.Do(s.ctx, s.broker, s.fetchRequest(wishes, wait))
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
		s.session.advance(response.SessionID, wishes)
		s.deliver(unpack(response, wishes))
	}
}

func (s *source) fetchRequest(wishes map[slot]wish, wait time.Duration) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.IsolationLevel, request.Rack = -1, s.isolation(), s.config.Rack
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), s.config.MinBytes, s.config.MaxBytes
	request.SessionID, request.SessionEpoch = s.session.id, s.session.epoch

	places := map[string]int{}
	for at, w := range wishes {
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
		if _, wanted := wishes[at]; !wanted {
			request.ForgottenTopics = append(request.ForgottenTopics,
				kmsg.FetchRequestForgottenTopic{Topic: at.Topic, TopicID: at.topicID, Partitions: []int32{at.Partition.Partition}})
		}
	}
	return request
}

// delivery is the news of one partition: an error code, a chunk, or corruption.
type delivery struct {
	wish
	code    int16
	replica int32
	// high and stable are the high watermark and the last stable offset.
	high, stable int64
	chunk        *chunk
	corrupt      error
}

// unpack checks the batches of a response. That is the slow part, and needs no lock.
func unpack(response *kmsg.FetchResponse, wishes map[slot]wish) (deliveries []delivery) {
	type label struct {
		name      string
		id        [16]byte
		partition int32
	}
	asked := make(map[label]wish, len(wishes))
	for at, w := range wishes {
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
			d := delivery{wish: w, code: answer.ErrorCode, replica: answer.PreferredReadReplica, high: answer.HighWatermark, stable: answer.LastStableOffset}
			if d.code == 0 {
				d.chunk, d.corrupt = newChunk(answer.RecordBatches, w.offset, d.high)
			}
			if d.chunk != nil {
				d.chunk.filter = consumer.NewBatchFilter(answer.AbortedTransactions)
			}
			deliveries = append(deliveries, d)
		}
	}
	return deliveries
}

func (s *source) deliver(deliveries []delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := &response{source: s}
	for _, d := range deliveries {
		if !d.ticket.valid() {
			continue
		}
		p := d.ticket.partition
		if d.code == 0 {
			p.proven, p.end = true, d.high
			if s.config.ReadCommitted {
				p.end = d.stable
			}
		}
		// An error waits until the records before it have been consumed, and is then met again.
		switch {
		case d.chunk != nil:
			d.chunk.partition, d.chunk.from = p, from
			p.ahead = d.chunk.end
			p.chunks++
			from.chunks++
			s.queue = append(s.queue, d.chunk)
		case p.replica >= 0 && (d.code != 0 || d.corrupt != nil):
			s.unanswered(d.ticket, nil)
		case d.code == 0 && d.replica >= 0 && d.replica != s.broker && p.replica < 0:
			s.redirect(p, d.replica)
		case d.corrupt != nil:
			s.refuse(p, d.corrupt)
		case d.code == kerr.OffsetOutOfRange.Code && p.chunks == 0:
			s.reset(p, kerr.OffsetOutOfRange)
		case d.code == kerr.CorruptMessage.Code:
			s.refuse(p, ErrCorrupt)
		case d.code == kerr.UnknownServerError.Code:
			s.retry(p)
		case d.code != 0:
			s.refuse(p, kerr.ErrorForCode(d.code))
		}
	}
	if from.chunks > 0 {
		s.responses++
		s.config.Wake()
	}
}
