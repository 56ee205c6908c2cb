package metadata_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

var defaults = settings.Default()

func TestViewHasAnEpochOnlyForItsOwnIncarnation(t *testing.T) {
	im := sampleImage(t)
	if v := metadata.NewView(nil, 1, messages.UUID{1}, defaults); v.Registered() || v.Next(im).BrokerEpoch != 1 {
		t.Errorf("epochs %d, then %d; want -1, then 1", v.BrokerEpoch, v.Next(im).BrokerEpoch)
	}
	if v := metadata.NewView(im, 1, messages.UUID{2}, defaults); v.Registered() {
		t.Error("a process took its predecessor's registration for its own")
	}
}

func TestViewSettingsAreRightAndStable(t *testing.T) {
	config := func(names ...string) *rapid.Generator[map[string]string] {
		return rapid.MapOfN(rapid.SampledFrom(names), rapid.SampledFrom([]string{"1", "2", "604800000"}), 0, 2)
	}
	rapid.Check(t, func(rt *rapid.T) {
		view := metadata.NewView(nil, 1, messages.UUID{}, defaults)
		for range 20 {
			var d metadata.Delta
			id := rapid.ByteRange(1, 3).Draw(rt, "topic")
			if exists := view.TopicByID(messages.UUID{id}) != nil; exists && rapid.Bool().Draw(rt, "delete") {
				d.DeletedTopics = []messages.UUID{{id}}
			} else {
				d.Topics = []metadata.TopicChange{newTopic(id, string('a'+id), 1, config("retention.ms", "segment.ms").Draw(rt, "overrides"))}
			}
			if rapid.Bool().Draw(rt, "dynamic") {
				values := config("log.retention.ms", "log.roll.ms", "log.cleaner.backoff.ms").Draw(rt, "values")
				d.Configs = []metadata.ConfigChange{{Node: rapid.Int32Range(-1, 2).Draw(rt, "node"), Values: values}}
			}
			next := view.Next(apply(t, view.Image, d))
			if d.Configs == nil && next.Settings != view.Settings {
				rt.Fatal("the broker's settings were resolved again for nothing")
			}
			fresh := defaults.WithDynamic(next.Configs[messages.NoNode], next.Configs[1])
			for topic := range next.Topics.All() {
				was, is := view.TopicSettings(view.TopicByID(topic.ID)), next.TopicSettings(topic)
				if want := fresh.ForTopic(topic.Config); *is != *want {
					rt.Fatalf("topic %s has %+v, want %+v", topic.Name, is, want)
				}
				if was != nil && *was == *is && was != is {
					rt.Fatalf("topic %s has a new pointer to the same settings", topic.Name)
				}
			}
			if d.DeletedTopics != nil && next.TopicSettings(next.TopicByID(d.DeletedTopics[0])) != nil {
				rt.Fatal("a deleted topic still has settings")
			}
			view = next
		}
	})
}
