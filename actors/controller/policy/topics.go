package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func (d *Draft) createPartitions(request *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := kmsg.NewPtrCreatePartitionsResponse()
	allowance := maxPartitionsPerRequest
	for asked, repeated := range once(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
		assignments, refused := d.planPartitions(asked, repeated, allowance)
		allowance -= len(assignments)
		if refused == nil && !request.ValidateOnly {
			d.addPartitions(d.Topic(asked.Topic).ID, assignments, asked.Assignment != nil)
			d.note(slog.LevelInfo, "added partitions", "topic", asked.Topic, "partitions", asked.Count)
		}
		result := kmsg.NewCreatePartitionsResponseTopic()
		result.Topic = asked.Topic
		result.ErrorCode, result.ErrorMessage = refused.fields()
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (d *Draft) planPartitions(asked kmsg.CreatePartitionsRequestTopic, repeated bool, allowance int) ([]nodes, *refusal) {
	t := d.Topic(asked.Topic)
	switch {
	case repeated:
		return nil, refuse(kerr.InvalidRequest, "The request names the topic more than once.")
	case t == nil:
		return nil, unknownTopic(asked.Topic)
	case int(asked.Count) <= len(t.Partitions):
		return nil, refuse(kerr.InvalidPartitions, "Topic '%s' has %d partitions already; the new count must be higher.", t.Name, len(t.Partitions))
	case coordination.IsInternalTopic(t.Name):
		return nil, refuse(kerr.InvalidRequest, "Topic '%s' cannot gain partitions: their number decides where each coordinator's state lies.", t.Name)
	}
	count, factor := int(asked.Count)-len(t.Partitions), len(target(t.Partitions[0]))
	if count > allowance {
		return nil, tooManyAtOnce()
	}
	if refused := d.checkRoom(count); refused != nil {
		return nil, refused
	}
	if asked.Assignment == nil {
		return d.placeMore(t.Partitions, count, factor)
	}
	if len(asked.Assignment) != count {
		return nil, refuse(kerr.InvalidReplicaAssignment, "The request adds %d partitions but assigns %d.", count, len(asked.Assignment))
	}
	var assignments []nodes
	for _, a := range asked.Assignment {
		if refused := d.checkNewAssignment(a.Replicas, factor); refused != nil {
			return nil, refused
		}
		assignments = append(assignments, slices.Clone(a.Replicas))
	}
	return assignments, nil
}

// topicRef is a topic as DeleteTopics names it: by name or by ID, not both.
type topicRef struct {
	name  string
	named bool
	id    messages.UUID
}

func (d *Draft) deleteTopics(request *kmsg.DeleteTopicsRequest) kmsg.Response {
	var refs []topicRef
	for _, name := range request.TopicNames {
		refs = append(refs, topicRef{name: name, named: true})
	}
	for _, asked := range request.Topics {
		ref := topicRef{id: asked.TopicID}
		if asked.Topic != nil {
			ref.name, ref.named = *asked.Topic, true
		}
		refs = append(refs, ref)
	}

	response := kmsg.NewPtrDeleteTopicsResponse()
	for ref, repeated := range once(refs, func(ref topicRef) topicRef { return ref }) {
		result := kmsg.NewDeleteTopicsResponseTopic()
		result.TopicID = ref.id
		if ref.named {
			result.Topic = &ref.name
		}
		t, refused := d.findDeletable(ref, repeated, request.Version)
		if refused == nil {
			result.Topic, result.TopicID = new(t.Name), t.ID
			d.deleteTopic(t)
		}
		result.ErrorCode, result.ErrorMessage = refused.fields()
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (d *Draft) findDeletable(ref topicRef, repeated bool, version int16) (*metadata.Topic, *refusal) {
	t := d.TopicByID(ref.id)
	if ref.named {
		t = d.Topic(ref.name)
	}
	switch {
	case !d.Settings.DeleteTopics && version < 3:
		return nil, refuse(kerr.InvalidRequest, "delete.topic.enable is false.")
	case !d.Settings.DeleteTopics:
		return nil, refuse(kerr.TopicDeletionDisabled, "delete.topic.enable is false.")
	case ref.named != ref.id.IsZero():
		return nil, refuse(kerr.InvalidRequest, "Give either a topic's name or its ID.")
	case repeated:
		return nil, refuse(kerr.InvalidRequest, "The request names the topic more than once.")
	case t == nil && ref.named:
		return nil, unknownTopic(ref.name)
	case t == nil:
		return nil, refuse(kerr.UnknownTopicID, "No topic has the ID %s.", ref.id)
	case coordination.IsInternalTopic(t.Name):
		return nil, refuse(kerr.InvalidRequest, "Topic '%s' holds the coordinators' state and cannot be deleted.", t.Name)
	}
	return t, nil
}

func (d *Draft) deleteTopic(t *metadata.Topic) {
	var orders []metadata.Removal
	for index, p := range partitions(t) {
		orders = append(orders, d.removals(t, index, p.Replicas)...)
	}
	d.Topics, d.Removals = d.Topics.Without(t), d.Removals.With(orders...)
	d.totals.addTopic(t, nil, -1)
	d.note(slog.LevelInfo, "deleted a topic", "topic", t.Name)
}
