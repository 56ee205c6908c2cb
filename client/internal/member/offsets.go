package member

import (
	"cmp"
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

// Commit stores offsets for partitions that the consumer owns in session, and must not release until Commit
// returns. It retries through rebalances until the session ends.
func (m *Member) Commit(ctx context.Context, session *Session, commits map[fetch.Partition]Commit) error {
	if session.Over() {
		return ErrEvicted
	}
	within, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(session.ctx, cancel)()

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
		// The identity is read first. A later session's identity must not be used to commit this one's
		// partitions.
		identity := m.Identity()
		if session.Over() {
			return ErrEvicted
		}
		request.MemberID, request.Generation = identity.ID, identity.Generation
		return m.tryCommit(within, request, len(commits))
	})
	if evicts(err) {
		session.end(err)
	}
	if err != nil && session.Over() {
		return fmt.Errorf("%w: %s", ErrEvicted, context.Cause(session.ctx).Error())
	}
	return err
}

func (m *Member) tryCommit(ctx context.Context, request *kmsg.OffsetCommitRequest, asked int) error {
	err := askShared(ctx, m, request, func(r *kmsg.OffsetCommitResponse) error {
		var code int16
		for _, topic := range r.Topics {
			for _, p := range topic.Partitions {
				asked--
				if code == 0 || code == kerr.UnknownTopicOrPartition.Code && p.ErrorCode != 0 {
					code = p.ErrorCode
				}
			}
		}
		return cluster.Err(code, nil)
	})
	switch {
	case err == nil && asked != 0:
		return cluster.Corrupt("the answer to a commit does not match its partitions")
	case errors.Is(err, kerr.UnknownTopicOrPartition): // The topic was deleted.
		return cluster.Permanent(err)
	case cluster.IsAny(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch):
		// This is made retriable: the member is about to learn its new generation, or that it was evicted.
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
	err := askShared(ctx, m, request, func(r *kmsg.OffsetFetchResponse) error {
		err := cluster.FlattenOffsetFetch(r)
		for _, topic := range r.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode == 0 {
					commits[fetch.Partition{Topic: topic.Topic, Partition: p.Partition}] = fetch.Position{Offset: p.Offset, Epoch: p.LeaderEpoch}
				} else if refusal := cluster.Err(p.ErrorCode, nil); !kerr.IsRetriable(refusal) {
					err = cmp.Or(err, refusal)
				}
			}
		}
		return err
	})
	if cluster.Retriable(err) {
		return nil, nil
	}
	return commits, err
}
