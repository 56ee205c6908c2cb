package coordination_test

import (
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/settings"
)

func TestEveryKindIsComplete(t *testing.T) {
	names := map[string]bool{}
	for _, kind := range coordination.Kinds {
		if kind.Name == "" || names[kind.Name] {
			t.Errorf("the kind for %q needs a Name of its own", kind.Topic)
		}
		names[kind.Name] = true
		if !strings.HasPrefix(kind.Topic, "_") || coordination.KindOf(kind.Topic) != kind {
			t.Errorf("%s needs a Topic of its own that starts with an underscore", kind.Name)
		}
		if coordination.KindForKeyType(kind.KeyType) != kind {
			t.Errorf("%s needs a KeyType of its own", kind.Name)
		}
		if kind.Resource == 0 {
			t.Errorf("%s needs a Resource, for the access rule of FindCoordinator", kind.Name)
		}
		if kind.TopicDefaults == nil {
			t.Fatalf("%s needs TopicDefaults", kind.Name)
		}
		size, config := kind.TopicDefaults(settings.Must(nil))
		if size.Partitions < 1 || size.ReplicationFactor == 0 || size.SegmentBytes < 1 {
			t.Errorf("%s's topic would be created as %+v: each of the three needs a key in the settings table", kind.Name, size)
		}
		if config["compression.type"] == "" {
			t.Errorf("%s's topic must set compression.type, or a broker-wide default would apply to its records", kind.Name)
		}
	}
}

func TestPartitionForIsJavasHash(t *testing.T) {
	// The hashes are 0, 99162322, -2147483648, -1808122976 and 1772899.
	for key, want := range map[string]int32{"": 0, "hello": 22, "polygenelubricants": 0, "Stream": 26, "😀": 49} {
		if got := coordination.PartitionFor(key, 50); got != want {
			t.Errorf("%q: got %d, want %d", key, got, want)
		}
	}
}
