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
	// Records carry event time, which may be far from the broker's, and leave only once they are processed.
	repartitionSettings = map[string]string{
		"cleanup.policy": "delete", "segment.bytes": internalSegmentBytes, "retention.ms": "-1", "retention.bytes": "-1",
		"message.timestamp.type":          "CreateTime",
		"message.timestamp.before.max.ms": strconv.FormatInt(math.MaxInt64, 10),
		"message.timestamp.after.max.ms":  strconv.FormatInt(math.MaxInt64, 10),
	}
)

// layout is the number of partitions of each topic that an application reads or logs to.
type layout map[string]int32

// layOut checks the user's topics, and makes the internal ones that are missing.
func (r *runner) layOut(ctx context.Context) (layout, error) {
	sizes := layout{}
	required := slices.Clone(r.Plan.Outputs)
	if r.DeadLetterTopic != "" {
		required = append(required, r.DeadLetterTopic)
	}
	for _, stage := range r.Plan.Stages {
		for _, n := range stage.sources {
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
	// The user's topics are judged first, so that a refusal leaves no topic of the wrong size behind.
	for _, stage := range r.Plan.Stages {
		if err := r.copartitioned(stage, sizes); err != nil {
			return nil, err
		}
	}
	widths := r.Plan.widths(sizes)
	for _, stage := range r.Plan.Stages {
		for _, n := range stage.sources {
			if n.reads.Internal {
				if err := r.ensure(ctx, n.reads.In(r.Name), r.Plan.width(stage, sizes, widths[stage]), repartitionSettings, sizes); err != nil {
					return nil, err
				}
			}
		}
		for _, n := range stage.stores {
			if err := r.ensure(ctx, changelogOf(r.Name, n.store), r.Plan.width(stage, sizes, 0), changelogSettings, sizes); err != nil {
				return nil, err
			}
		}
		if err := r.copartitioned(stage, sizes); err != nil {
			return nil, err
		}
	}
	return sizes, nil
}

// width gives the most partitions that an input of a stage is known to have, or else fallback.
func (p *Plan) width(s *Stage, sizes layout, fallback int32) (width int32) {
	for _, topic := range p.topics(s) {
		width = max(width, sizes[topic])
	}
	return cmp.Or(width, fallback)
}

// widths says how many tasks each stage would have in a new application. One that reads
// only repartitioned records is as wide as the widest that writes them.
func (p *Plan) widths(sizes layout) map[*Stage]int32 {
	widths := map[*Stage]int32{}
	for range p.Stages {
		for _, s := range p.Stages {
			upstream := int32(0)
			for _, writer := range p.Stages {
				if slices.ContainsFunc(writer.nodes, s.isFedBy) {
					upstream = max(upstream, widths[writer])
				}
			}
			widths[s] = p.width(s, sizes, upstream)
		}
	}
	return widths
}

func (s *Stage) isFedBy(sink *Node) bool {
	return slices.ContainsFunc(s.sources, func(source *Node) bool { return source.reads == sink.writes })
}

// ensure notes the size of an internal topic, which it makes if it is missing.
func (r *runner) ensure(ctx context.Context, name string, partitions int32, settings map[string]string, sizes layout) error {
	// One quick look, where the admin would wait for a missing topic to appear.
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

// copartitioned checks that the topics of a stage with state, as far as they are known, are of one size.
func (r *runner) copartitioned(s *Stage, sizes layout) error {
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
