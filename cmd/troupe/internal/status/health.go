package status

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// askHealth has a broker test the cluster. It gives nil if that broker does not know how.
func askHealth(ctx context.Context, s *cli.Session) (report *health.Report) {
	request := kmsg.NewPtrDescribeClusterRequest()
	diagnostics.Ask(&request.UnknownTags)
	err := s.Admin.Do(ctx, request, func(answer kmsg.Response) error {
		response := answer.(*kmsg.DescribeClusterResponse)
		if attached, found := diagnostics.Get[health.Report](&response.UnknownTags); found {
			report = &attached
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err == nil || unsupportedOrDenied(err) {
		return report
	}
	return &health.Report{Broker: messages.NoNode, Failover: health.Impossible, Problems: []health.Problem{{
		Kind: health.CheckDidNotComplete, Urgent: true, Summary: "no broker completed the check",
		Detail: err.Error(), Next: "Try again, with a --timeout of 10s or more.",
	}}}
}

// observations is what Kafka's protocol shows of the cluster.
func (r *report) observations(topics []client.Topic, moves map[client.TopicPartition]client.Reassignment) health.Observations {
	image := metadata.Image{Controller: messages.NoNode}
	answers := make(map[messages.NodeID]health.Answer)
	for _, b := range r.Brokers {
		image.Brokers = append(image.Brokers, &metadata.Broker{ID: b.ID, Fenced: b.State == down})
		switch b.State {
		case up:
			answers[b.ID] = health.Answer{Status: &stats.Broker{}}
		case full:
			answers[b.ID] = health.Answer{Status: &stats.Broker{Disk: stats.Disk{State: metadata.DiskFull}}}
		case failing:
			answers[b.ID] = health.Answer{Err: errors.New(b.Problem)}
		}
	}
	for _, t := range topics {
		topic := &metadata.Topic{Name: t.Name}
		for _, p := range t.Partitions {
			// Kafka's Metadata does not say which replicas may lead, so none is taken to have lost data.
			topic.Partitions = append(topic.Partitions, &metadata.Partition{
				Replicas: p.Replicas, LastKnown: p.Replicas, ISR: p.ISR, Leader: max(p.Leader, messages.NoNode),
				Adding: moves[client.TopicPartition{Topic: t.Name, Partition: p.Partition}].Adding,
			})
		}
		image.Topics = image.Topics.With(topic)
	}
	return health.Observations{Broker: messages.NoNode, Image: metadata.NewImage(image), Answers: answers}
}
