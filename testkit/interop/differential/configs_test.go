//go:build integration

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	topicResource  = kmsg.ConfigResourceTypeTopic
	brokerResource = kmsg.ConfigResourceTypeBroker
)

func describeRequest(version int16, kind kmsg.ConfigResourceType, name string, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: version, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}}}
}

func configs(s *session) {
	set := s.createTopic("configured", 1, "retention.ms", "5000", "cleanup.policy", "compact, delete")
	for v := range versions(kmsg.DescribeConfigs) {
		if v > 0 { // Kafka no longer says whether a value is a default in the way of version 0
			request := describeRequest(v, topicResource, set.name)
			request.IncludeSynonyms, request.IncludeDocumentation = true, true
			s.ask("a topic", request)
		}
		s.ask("some keys", describeRequest(v, topicResource, set.name, "retention.ms", "no.such"))
		s.ask("a missing topic", describeRequest(v, topicResource, missing.name))
		s.ask("a bad name", describeRequest(v, topicResource, "a b"))
		s.ask("another broker", describeRequest(v, brokerResource, "7"))
		s.ask("not a broker", describeRequest(v, brokerResource, "seven"))
	}
	s.ask("the broker", describeRequest(4, brokerResource, "1"))
	for v := range versions(kmsg.ListConfigResources) {
		s.ask("topics", &kmsg.ListConfigResourcesRequest{Version: v, ResourceTypes: []int8{int8(topicResource)}})
		s.ask("brokers", &kmsg.ListConfigResourcesRequest{Version: v, ResourceTypes: []int8{int8(brokerResource)}})
		s.ask("an unknown type", &kmsg.ListConfigResourcesRequest{Version: v, ResourceTypes: []int8{99}})
	}
}

// expectConfigs waits until key has that value, where empty means none, and compares all keys given.
func (s *session) expectConfigs(kind kmsg.ConfigResourceType, name, key, value string, others ...string) {
	request := describeRequest(4, kind, name, append(others, key)...)
	request.IncludeSynonyms = true
	s.note("after the change", request, until(s.connection, request, func(r *kmsg.DescribeConfigsResponse) bool {
		for _, config := range r.Resources[0].Configs {
			if config.Name == key {
				return config.Value != nil && *config.Value == value
			}
		}
		return value == ""
	}))
}

func alterConfigs(s *session) {
	type change = kmsg.IncrementalAlterConfigsRequestResourceConfig
	for v := range versions(kmsg.AlterConfigs) {
		altered := s.createTopic(name("replaced", v), 1, "retention.bytes", "7")
		alter := func(label string, validate bool, kind kmsg.ConfigResourceType, name string, configs ...kmsg.AlterConfigsRequestResourceConfig) {
			s.ask(label, &kmsg.AlterConfigsRequest{Version: v, ValidateOnly: validate, Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kind, ResourceName: name, Configs: configs}}})
		}
		retention := kmsg.AlterConfigsRequestResourceConfig{Name: "retention.ms", Value: new("9000")}
		alter("a missing topic", false, topicResource, missing.name, retention)
		alter("an unknown key", false, topicResource, altered.name, kmsg.AlterConfigsRequestResourceConfig{Name: "no.such", Value: new("1")})
		alter("a bad value", false, topicResource, altered.name, kmsg.AlterConfigsRequestResourceConfig{Name: "retention.ms", Value: new("x")})
		alter("a null value", false, topicResource, altered.name, kmsg.AlterConfigsRequestResourceConfig{Name: "retention.ms"})
		alter("a repeated key", false, topicResource, altered.name, retention, retention)
		alter("an unknown type", false, 99, altered.name, retention)
		alter("only validated", true, topicResource, altered.name, kmsg.AlterConfigsRequestResourceConfig{Name: "segment.ms", Value: new("1234")})
		alter("replaces all", false, topicResource, altered.name, retention)
		s.expectConfigs(topicResource, altered.name, "retention.ms", "9000", "retention.bytes", "segment.ms")
	}
	for v := range versions(kmsg.IncrementalAlterConfigs) {
		altered := s.createTopic(name("edited", v), 1, "retention.bytes", "7", "segment.ms", "1234")
		alter := func(label string, kind kmsg.ConfigResourceType, name string, changes ...change) {
			s.ask(label, &kmsg.IncrementalAlterConfigsRequest{Version: v, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kind, ResourceName: name, Configs: changes}}})
		}
		set := func(key, value string) change {
			return change{Name: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}
		}
		unset := func(key string) change { return change{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete} }
		add := func(key, value string) change {
			return change{Name: key, Op: kmsg.IncrementalAlterConfigOpAppend, Value: &value}
		}
		alter("a missing topic", topicResource, missing.name, set("retention.ms", "1"))
		alter("an unknown key", topicResource, altered.name, set("no.such", "1"))
		alter("removing an unknown key", topicResource, altered.name, unset("no.such"))
		alter("a null value", topicResource, altered.name, change{Name: "retention.ms"})
		alter("a repeated key", topicResource, altered.name, set("retention.ms", "1"), unset("retention.ms"))
		alter("appending to a number", topicResource, altered.name, add("retention.ms", "1"))
		alter("good", topicResource, altered.name, set("retention.ms", "9000"), unset("retention.bytes"), add("cleanup.policy", "compact"))
		s.expectConfigs(topicResource, altered.name, "retention.ms", "9000", "retention.bytes", "segment.ms", "cleanup.policy")
		alter("subtracting", topicResource, altered.name, change{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("delete")})
		s.expectConfigs(topicResource, altered.name, "cleanup.policy", "compact")

		alter("a read-only key", brokerResource, "1", set("node.id", "5"))
		alter("a bad value", brokerResource, "", set("message.max.bytes", "x"))
		alter("not a broker", brokerResource, "seven", set("message.max.bytes", "1"))
		alter("the cluster", brokerResource, "", set("message.max.bytes", "2000000"))
		s.expectConfigs(brokerResource, "", "message.max.bytes", "2000000")
		alter("one broker", brokerResource, "1", set("message.max.bytes", "3000000"))
		s.expectConfigs(topicResource, altered.name, "max.message.bytes", "3000000")
		alter("one broker again", brokerResource, "1", unset("message.max.bytes"))
		alter("the cluster again", brokerResource, "", unset("message.max.bytes"))
		s.expectConfigs(brokerResource, "1", "message.max.bytes", "1048588")
	}
}
