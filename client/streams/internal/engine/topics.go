package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
)

// ErrNotCopartitioned is streams.ErrNotCopartitioned.
var ErrNotCopartitioned = errors.New("the topics are not co-partitioned")

// Small segments let compaction and purging start early.
const internalSegmentBytes = "52428800"

var (
	changelogSettings = map[string]string{
		"cleanup.policy": "compact", "segment.bytes": internalSegmentBytes,
	}
	// The records carry event time, which may be far from the broker's clock, and are deleted only once
	// processed.
	repartitionSettings = map[string]string{
		"cleanup.policy": "delete", "segment.bytes": internalSegmentBytes, "retention.ms": "-1", "retention.bytes": "-1",
		"message.timestamp.type":          "CreateTime",
		"message.timestamp.before.max.ms": strconv.FormatInt(math.MaxInt64, 10),
		"message.timestamp.after.max.ms":  strconv.FormatInt(math.MaxInt64, 10),
	}
)

// partitionCounts has the number of partitions of each topic that an application reads or logs to.
type partitionCounts map[string]int32

// prepareTopics checks the user's topics, and creates the internal ones that are missing.
func (r *runner) prepareTopics(ctx context.Context) (partitionCounts, error) {
	sizes := partitionCounts{}
	required := slices.Clone(r.Plan.Outputs)
	if r.DeadLetterTopic != "" {
		required = append(required, r.DeadLetterTopic)
	}
	for _, subtopology := range r.Plan.Subtopologies {
		for _, n := range subtopology.sources {
			if !n.reads.Internal {
				required = append(required, n.reads.Name)
			}
		}
	}
	for _, name := range required {
		topic, err := r.admin.Topic(ctx, name)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, fmt.Errorf("topic %q does not exist: create it first: %w", name, kerr.UnknownTopicOrPartition)
		} else if err != nil {
			return nil, err
		}
		sizes[name] = int32(len(topic.Partitions))
	}
	// The user's topics are checked first, so that a failure leaves no internal topic of the wrong size
	// behind.
	for _, subtopology := range r.Plan.Subtopologies {
		if err := r.copartitioned(subtopology, sizes); err != nil {
			return nil, err
		}
	}
	widths := r.Plan.widths(sizes)
	for _, subtopology := range r.Plan.Subtopologies {
		for _, n := range subtopology.sources {
			if n.reads.Internal {
				if err := r.ensure(ctx, n.reads.In(r.Name), r.Plan.width(subtopology, sizes, widths[subtopology]), repartitionSettings, sizes); err != nil {
					return nil, err
				}
			}
		}
		for _, n := range subtopology.stores {
			if err := r.ensure(ctx, changelogOf(r.Name, n.store), r.Plan.width(subtopology, sizes, 0), changelogSettings, sizes); err != nil {
				return nil, err
			}
		}
		if err := r.copartitioned(subtopology, sizes); err != nil {
			return nil, err
		}
	}
	return sizes, nil
}

// width returns the most partitions that an input of a subtopology is known to have, or else fallback.
func (p *Plan) width(s *Subtopology, sizes partitionCounts, fallback int32) (width int32) {
	for _, topic := range p.topics(s) {
		width = max(width, sizes[topic])
	}
	return cmp.Or(width, fallback)
}

// widths says how many tasks each subtopology would have in a new application. One that reads
// only repartitioned records is as wide as the widest that writes them.
func (p *Plan) widths(sizes partitionCounts) map[*Subtopology]int32 {
	widths := map[*Subtopology]int32{}
	for range p.Subtopologies {
		for _, s := range p.Subtopologies {
			upstream := int32(0)
			for _, writer := range p.Subtopologies {
				if slices.ContainsFunc(writer.nodes, s.isFedBy) {
					upstream = max(upstream, widths[writer])
				}
			}
			widths[s] = p.width(s, sizes, upstream)
		}
	}
	return widths
}

func (s *Subtopology) isFedBy(sink *Node) bool {
	return slices.ContainsFunc(s.sources, func(source *Node) bool { return source.reads == sink.writes })
}

// ensure notes the size of an internal topic, which it makes if it is missing.
func (r *runner) ensure(ctx context.Context, name string, partitions int32, settings map[string]string, sizes partitionCounts) error {
	// This uses Describe, because the admin would wait for a missing topic to appear.
	if m, err := r.cluster.Describe(ctx, []string{name}); err != nil || m.Topics[name].Err != nil {
		err := r.admin.CreateTopic(ctx, client.TopicSpec{Name: name, Partitions: partitions, Replicas: r.Replicas, Configs: settings})
		sizes[name] = partitions
		if !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
	}
	topic, err := r.admin.Topic(ctx, name)
	sizes[name] = int32(len(topic.Partitions))
	return err
}

// copartitioned checks that the topics of a subtopology with state, as far as they are known, are of one size.
func (r *runner) copartitioned(s *Subtopology, sizes partitionCounts) error {
	if !s.keyed {
		return nil
	}
	topics := r.Plan.topics(s)
	for _, n := range s.stores {
		topics = append(topics, changelogOf(r.Name, n.store))
	}
	topics = slices.DeleteFunc(topics, func(topic string) bool { return sizes[topic] == 0 })
	if !slices.ContainsFunc(topics, func(topic string) bool { return sizes[topic] != sizes[topics[0]] }) {
		return nil
	}
	for i, topic := range topics {
		topics[i] = fmt.Sprintf("%q has %d", topic, sizes[topic])
	}
	return fmt.Errorf("%w: they share state and need equally many partitions, but %s. "+
		"Repartition an input or, if one has grown since the state was made, start again under a new Name", ErrNotCopartitioned, strings.Join(topics, ", "))
}
