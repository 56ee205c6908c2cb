package broker

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/coordination"
)

func TestEveryKindOfCoordinatorHasAnActor(t *testing.T) {
	for _, kind := range coordination.Kinds {
		if coordinatorActors[kind] == nil {
			t.Errorf("coordinatorActors has no constructor for the kind %s", kind.Name)
		}
	}
	if len(coordinatorActors) > len(coordination.Kinds) {
		t.Error("coordinatorActors has a kind that coordination.Kinds does not list")
	}
}
