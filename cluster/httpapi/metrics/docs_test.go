package metrics

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table of docs/monitoring.md")

const pagePath, rulesPath = "../../../docs/monitoring.md", "../../../docs/alerts.yml"

func readDoc(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Names lists the metrics, for the tests that scrape a broker.
func Names() (names []string) {
	for _, f := range families {
		names = append(names, f.name)
	}
	return names
}

func TestPageListsEveryMetric(t *testing.T) {
	const head = "| metric | type | labels | meaning |\n|---|---|---|---|\n"
	table := head
	for _, f := range families {
		table += fmt.Sprintf("| `%s` | %s | %s | %s |\n", f.name, f.kind, strings.Join(f.labels, ", "), f.help)
	}
	page := readDoc(t, pagePath)
	old := regexp.MustCompile(regexp.QuoteMeta(head) + `(\|.*\n)*`).FindString(page)
	switch {
	case old == table:
	case *update && old != "":
		if err := os.WriteFile(pagePath, []byte(strings.Replace(page, old, table, 1)), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Error("the table of docs/monitoring.md is stale: run go test ./cluster/httpapi/metrics -update")
	}
}

func TestDocsNameOnlyWhatExists(t *testing.T) {
	labels := map[string][]string{}
	for _, f := range families {
		labels[f.name] = f.labels
		if f.kind == histogram {
			labels[f.name+"_bucket"] = f.labels
		}
	}
	page, rules := readDoc(t, pagePath), readDoc(t, rulesPath)
	for _, use := range regexp.MustCompile(`\b(troupe_\w+)(?:\{(\w+)=)?`).FindAllStringSubmatch(page+rules, -1) {
		if known, exists := labels[use[1]]; !exists || use[2] != "" && !slices.Contains(known, use[2]) {
			t.Errorf("there is no %s", use[0])
		}
	}
	alert := regexp.MustCompile(`\bTroupe[A-Z]\w+`)
	if explained, defined := alert.FindAllString(page, -1), alert.FindAllString(rules, -1); len(defined) == 0 || !slices.Equal(explained, defined) {
		t.Errorf("the page explains %v, and the rules are %v", explained, defined)
	}
}
