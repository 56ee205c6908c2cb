package admin

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func (d handler) createPartitions(request *kmsg.CreatePartitionsRequest) kmsg.Response {
	response := kmsg.NewPtrCreatePartitionsResponse()
	remaining := maxPartitionsPerRequest
	for asked, repeated := range firstOfEach(request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
		assignments, refused := d.planPartitions(asked, repeated, remaining)
		remaining -= len(assignments)
		if refused == nil && !request.ValidateOnly {
			d.AddPartitions(d.Topic(asked.Topic).ID, assignments, asked.Assignment != nil)
			d.Note(slog.LevelInfo, "added partitions", "topic", asked.Topic, "partitions", asked.Count)
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		result.ErrorCode, result.ErrorMessage = refused.Fields()
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (d handler) planPartitions(asked kmsg.CreatePartitionsRequestTopic, repeated bool, remaining int) ([][]messages.NodeID, *policy.Refusal) {
	t := d.Topic(asked.Topic)
	switch {
	case repeated:
		return nil, repeatedTopic()
	case t == nil:
		return nil, unknownTopic(asked.Topic)
	case int(asked.Count) <= len(t.Partitions):
		return nil, policy.Refuse(kerr.InvalidPartitions, "Topic '%s' has %d partitions already; the new count must be higher.", t.Name, len(t.Partitions))
	case coordination.IsInternalTopic(t.Name):
		return nil, policy.Refuse(kerr.InvalidRequest, "Topic '%s' cannot gain partitions: their number decides where each coordinator's state lies.", t.Name)
	}
	count, factor := int(asked.Count)-len(t.Partitions), len(t.Partitions[0].Target())
	if count > remaining {
		return nil, tooManyAtOnce()
	}
	if refused := d.checkPartitionLimit(count); refused != nil {
		return nil, refused
	}
	if asked.Assignment == nil {
		return d.Place(t.Partitions, count, factor)
	}
	if len(asked.Assignment) != count {
		return nil, policy.Refuse(kerr.InvalidReplicaAssignment, "The request adds %d partitions but assigns %d.", count, len(asked.Assignment))
	}
	var assignments [][]messages.NodeID
	for _, a := range asked.Assignment {
		if refused := d.CheckNewAssignment(a.Replicas, factor); refused != nil {
			return nil, refused
		}
		assignments = append(assignments, slices.Clone(a.Replicas))
	}
	return assignments, nil
}

// topicRef is a topic as DeleteTopics names it: by name or by ID.
type topicRef struct {
	name  string
	named bool
	id    messages.UUID
}

func (d handler) deleteTopics(request *kmsg.DeleteTopicsRequest) kmsg.Response {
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
	for ref, repeated := range firstOfEach(refs, func(ref topicRef) topicRef { return ref }) {
		result := kmsg.DeleteTopicsResponseTopic{TopicID: ref.id}
		if ref.named {
			result.Topic = &ref.name
		}
		t, refused := d.findDeletable(ref, repeated, request.Version)
		if refused == nil {
			result.Topic, result.TopicID = new(t.Name), t.ID
			d.DeleteTopic(t)
		}
		result.ErrorCode, result.ErrorMessage = refused.Fields()
		response.Topics = append(response.Topics, result)
	}
	return response
}

func (d handler) findDeletable(ref topicRef, repeated bool, version int16) (*metadata.Topic, *policy.Refusal) {
	t := d.TopicByID(ref.id)
	if ref.named {
		t = d.Topic(ref.name)
	}
	switch {
	case !d.Settings.DeleteTopics && version < 3:
		return nil, policy.Refuse(kerr.InvalidRequest, "delete.topic.enable is false.")
	case !d.Settings.DeleteTopics:
		return nil, policy.Refuse(kerr.TopicDeletionDisabled, "delete.topic.enable is false.")
	case ref.named != ref.id.IsZero():
		return nil, policy.Refuse(kerr.InvalidRequest, "Give either a topic's name or its ID.")
	case repeated:
		return nil, repeatedTopic()
	case t == nil && ref.named:
		return nil, unknownTopic(ref.name)
	case t == nil:
		return nil, policy.Refuse(kerr.UnknownTopicID, "No topic has the ID %s.", ref.id)
	case coordination.IsInternalTopic(t.Name):
		return nil, policy.Refuse(kerr.InvalidRequest, "Topic '%s' holds the coordinators' state and cannot be deleted.", t.Name)
	}
	return t, nil
}
