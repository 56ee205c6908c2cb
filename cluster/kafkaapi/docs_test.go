package kafkaapi

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table of APIs in docs/compatibility.md")

func TestTheCompatibilityPageListsTheTable(t *testing.T) {
	const path, heading = "../../docs/compatibility.md", "| key | API | versions | largest request |\n"
	table := heading + "|---|---|---|---|\n"
	for _, api := range APIs() {
		versions, limit := fmt.Sprintf("%d–%d", api.Min, api.Max), fmt.Sprintf("%d MiB", api.MaxFrame>>20)
		if api.Min == api.Max {
			versions = fmt.Sprint(api.Max)
		}
		if api.MaxFrame == anyFrame {
			limit = "`socket.request.max.bytes`"
		}
		name := strings.Replace(api.Key.Name(), "PartitionAssignments", "PartitionReassignments", 1) // Kafka's name for it
		table += fmt.Sprintf("| %d | %s | %s | %s |\n", api.Key, name, versions, limit)
	}

	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, found := strings.Cut(string(page), heading)
	_, after, _ := strings.Cut(rest, "\n\n")
	want := before + table + "\n" + after
	switch {
	case !found:
		t.Fatal("the page has no table of APIs")
	case *update:
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	case string(page) != want:
		t.Error("the page is out of date: run go test ./cluster/kafkaapi -update")
	}
}
