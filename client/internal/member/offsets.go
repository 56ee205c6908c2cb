package member

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// Commit is what to store for one partition.
type Commit struct {
	fetch.Position
	Metadata string
}

// Commit stores offsets of partitions that the consumer owns in term, and must keep
// until Commit returns. It retries through rebalances, for as long as the term lasts.
func (m *Member) Commit(ctx context.Context, term *Term, commits map[fetch.Partition]Commit) error {
	if term.Over() {
		return ErrEvicted
	}
	within, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term.ctx, cancel)()

	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.InstanceID = m.config.Group, optional(m.config.InstanceID)
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for p, commit := range commits {
		byTopic[p.Topic] = append(byTopic[p.Topic], kmsg.OffsetCommitRequestTopicPartition{
			Partition: p.Partition, Offset: commit.Offset, LeaderEpoch: commit.Epoch, Metadata: &commit.Metadata,
		})
	}
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	err := m.config.Cluster.Retry(within, func() error {
		// Should the next term have begun, its standing must not vouch for this one's partitions.
		standing := m.Standing()
		if term.Over() {
			return ErrEvicted
		}
		request.MemberID, request.Generation = standing.ID, standing.Generation
		return m.tryCommit(within, request, len(commits))
	})
	if evicts(err) {
		term.end(err)
	}
	if err != nil && term.Over() {
		return fmt.Errorf("%w: %s", ErrEvicted, context.Cause(term.ctx).Error())
	}
	return err
}

func (m *Member) tryCommit(ctx context.Context, request *kmsg.OffsetCommitRequest, asked int) error {
	_, err := m.config.Cluster.Shared().Coordinator(ctx, cluster.Group, m.config.Group, request, func(r kmsg.Response) (code int16) {
		for _, topic := range r.(*kmsg.OffsetCommitResponse).Topics {
			for _, p := range topic.Partitions {
				asked--
				if code == 0 || code == kerr.UnknownTopicOrPartition.Code && p.ErrorCode != 0 {
					code = p.ErrorCode
				}
			}
		}
		return code
	})
	switch {
	case err == nil && asked != 0:
		return cluster.Corrupt("the answer to a commit does not match its partitions")
	case errors.Is(err, kerr.UnknownTopicOrPartition): // The topic was deleted.
		return cluster.Final(err)
	case errors.Is(err, kerr.RebalanceInProgress), errors.Is(err, kerr.IllegalGeneration), errors.Is(err, kerr.StaleMemberEpoch):
		// The member is about to learn its new generation, or that its term is over.
		return fmt.Errorf("%w: %s", kerr.CoordinatorLoadInProgress, err.Error())
	}
	return err
}

// Committed makes one attempt to read the group's commits, as [fetch.Config] describes.
// A partition whose commit is part of an open transaction has to be asked about again.
func (m *Member) Committed(ctx context.Context, partitions []fetch.Partition) (map[fetch.Partition]fetch.Position, error) {
	byTopic := map[string][]int32{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.Partition)
	}
	request, group := kmsg.NewPtrOffsetFetchRequest(), kmsg.NewOffsetFetchRequestGroup()
	request.Group, group.Group, request.RequireStable = m.config.Group, m.config.Group, true
	for topic, indexes := range byTopic {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: indexes})
		group.Topics = append(group.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, Partitions: indexes})
	}
	request.Groups = append(request.Groups, group)

	commits := map[fetch.Partition]fetch.Position{}
	_, err := m.config.Cluster.Shared().Coordinator(ctx, cluster.Group, m.config.Group, request, func(r kmsg.Response) int16 {
		response := r.(*kmsg.OffsetFetchResponse)
		code := response.ErrorCode
		note := func(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
			if p.ErrorCode == 0 {
				commits[fetch.Partition{Topic: topic, Partition: p.Partition}] = fetch.Position{Offset: p.Offset, Epoch: p.LeaderEpoch}
			} else if code == 0 && !kerr.IsRetriable(kerr.ErrorForCode(p.ErrorCode)) {
				code = p.ErrorCode
			}
		}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				note(topic.Topic, p)
			}
		}
		for _, group := range response.Groups {
			code = group.ErrorCode
			for _, topic := range group.Topics {
				for _, p := range topic.Partitions {
					note(topic.Topic, kmsg.OffsetFetchResponseTopicPartition(p))
				}
			}
		}
		return code
	})
	if cluster.Retriable(err) {
		return nil, nil
	}
	return commits, err
}
