package settings

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/configuration.md")

const (
	referencePath   = "../../docs/configuration.md"
	generatedMarker = "<!-- The rest is generated from messages/settings by: go test ./messages/settings -update -->\n"
)

func TestReferencePageMatchesTheTable(t *testing.T) {
	page, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	written, generated, found := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), generatedMarker)
	if !found {
		t.Fatalf("%s lacks the line %q", referencePath, generatedMarker)
	}
	switch want := reference(); {
	case *update:
		if err := os.WriteFile(referencePath, []byte(written+generatedMarker+want), 0o600); err != nil {
			t.Fatal(err)
		}
	case generated != want:
		t.Errorf("%s is out of date: run go test ./messages/settings -update", referencePath)
	}
}

func reference() string {
	var page strings.Builder
	for _, s := range sections(new(Broker)) {
		heading := "key"
		if s.keys[0].topic != "" {
			heading = "topic key<br>broker's default for it"
		}
		fmt.Fprintf(&page, "\n## %s\n\n| %s | default | values | live | meaning |\n|---|---|---|---|---|\n", s.title, heading)
		for _, k := range s.keys {
			var names []string
			if k.topic != "" && k.topic != k.name {
				names = append(names, code(k.topic))
			}
			def := ""
			for _, a := range k.names() {
				if a.name != "" {
					names = append(names, code(a.name))
				}
				if def == "" && a.def != "" {
					def = code(a.convert(a.def))
				}
			}
			live := map[scope]string{clusterWide: "cluster", perBroker: "yes"}[k.scope]
			fmt.Fprintf(&page, "| %s | %s | %s | %s | %s |\n", strings.Join(names, "<br>"), def, k.valid(), live, k.doc)
		}
	}
	unsupportedTable(&page, "Kafka's broker keys that have no effect", unsupportedBrokerKeys)
	unsupportedTable(&page, "Kafka's topic keys that have no effect", unsupportedTopicKeys)
	return page.String()
}

func unsupportedTable(page *strings.Builder, title string, families []unsupportedKeys) {
	fmt.Fprintf(page, "\n## %s\n\n| why | result | keys |\n|---|---|---|\n", title)
	for _, f := range families {
		result := "warning"
		if f.unsafe {
			result = "error, unless " + strings.ReplaceAll(code(strings.Join(f.harmless, "` or `")), "``", "empty")
		}
		fmt.Fprintf(page, "| %s | %s | %s |\n", f.why, result, code(strings.Join(strings.Fields(f.names), "`, `")))
	}
}

func code(s string) string { return "`" + s + "`" }
