package messages_test

import (
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages"
)

func TestTopicNamesFollowKafkasRules(t *testing.T) {
	for name, legal := range map[string]bool{
		"a": true, "az.AZ_09-": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a/b": false, "a b": false, "é": false, "\xff": false, strings.Repeat("x", 250): false,
	} {
		if messages.LegalTopicName(name) != legal {
			t.Errorf("%q: want %v", name, legal)
		}
	}
}
