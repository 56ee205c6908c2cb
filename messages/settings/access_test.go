package settings

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheBootstrapPasswordIsNeverShown(t *testing.T) {
	for _, value := range []string{"hunter2", ":hunter2", "hunter2:", "ANONYMOUS:hunter2"} {
		if _, _, err := Parse(map[string]string{bootstrapKey: value}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", value, err)
		}
	}
	b := Must(map[string]string{bootstrapKey: "admin:hunter2:more"})
	if name, password, _ := b.Access.Bootstrap(); name != "admin" || password != "hunter2:more" {
		t.Errorf("the user is %q with password %q", name, password)
	}
	shown := fmt.Sprintf("%+v", b.Access)
	for _, entry := range b.Describe() {
		if entry.Value != nil {
			shown += *entry.Value
		}
		for _, synonym := range entry.ConfigSynonyms {
			if synonym.Value != nil {
				shown += *synonym.Value
			}
		}
	}
	if strings.Contains(shown, "hunter2") {
		t.Errorf("the password shows in %s", shown)
	}
}
