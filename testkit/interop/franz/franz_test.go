//go:build long

package franz

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const suite = "github.com/twmb/franz-go/pkg/kgo"

// racyTest stops once it has read from two topics, and counts __consumer_offsets as one
// if that comes first. It runs before the others, while that topic is nearly empty.
const racyTest = "Test848RegexBrokerResolves"

var (
	records      = flag.Int("records", 50000, "how many records the group and transaction tests pass on")
	only         = flag.String("only", "", "run only the tests with this in their names")
	againstKafka = flag.Bool("kafka", false, "test Apache Kafka instead of Troupe")
)

func TestOneBroker(t *testing.T) { runSuite(t, 1) }

func TestThreeBrokers(t *testing.T) { runSuite(t, 3) }

func runSuite(t *testing.T, brokers int) {
	var c *rig.Cluster
	if *againstKafka {
		c = rig.StartKafka(t, rig.KafkaConfig{Nodes: brokers})
	} else {
		c = rig.StartTroupe(t, rig.TroupeConfig{Brokers: brokers})
	}
	names := slices.DeleteFunc(brokerTests(t), func(name string) bool { return !strings.Contains(name, *only) })
	var events []byte
	var err error
	for _, first := range []bool{true, false} {
		pattern := strings.Join(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return (name == racyTest) != first }), "|")
		command := exec.CommandContext(t.Context(), "go", "test", "-json", "-count=1", "-vet=off", "-timeout=15m", "-parallel=8", "-run", "^("+pattern+")$", suite)
		command.Env = append(os.Environ(), "KGO_SEEDS="+c.Bootstrap(), "KGO_LOG_LEVEL=none",
			fmt.Sprint("KGO_TEST_RF=", brokers), fmt.Sprint("KGO_TEST_RECORDS=", *records))
		command.Stderr = t.Output()
		output, failure := command.Output()
		events, err = append(events, output...), errors.Join(err, failure)
	}

	outcomes := report(t, events)
	if err != nil || len(outcomes["pass"]) == 0 {
		t.Errorf("go test %s passed %d tests and ended with: %v", suite, len(outcomes["pass"]), err)
	}
	t.Logf("%d tests and subtests passed, and these were skipped: %v", len(outcomes["pass"]), outcomes["skip"])
	page, err := os.ReadFile("../../../docs/compatibility.md")
	rig.Check(t, err)
	for _, name := range outcomes["skip"] {
		if !*againstKafka && !bytes.Contains(page, []byte("`"+name+"`")) {
			t.Errorf("docs/compatibility.md does not say that %s is skipped", name)
		}
	}
	for _, b := range c.Brokers {
		if log := b.Log(); strings.Contains(log, stage.PanicMessage) || strings.Contains(log, kafkaapi.PanicMessage) {
			t.Errorf("broker %d panicked", b.ID)
		}
	}
}

// report shows the output of the tests that failed, and gives the tests by outcome.
func report(t *testing.T, events []byte) map[string][]string {
	outcomes, output := map[string][]string{}, map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(events)); ; {
		var e struct{ Action, Test, Output string }
		err := decoder.Decode(&e)
		if errors.Is(err, io.EOF) {
			break
		}
		rig.Check(t, err)
		output[e.Test] += e.Output
		if e.Test != "" && (e.Action == "pass" || e.Action == "skip") {
			outcomes[e.Action] = append(outcomes[e.Action], e.Test)
			delete(output, e.Test)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(output)) {
		if name != "" {
			t.Errorf("%s did not pass:\n%.4000s", name, output[name])
		} else if len(output) > 1 || len(outcomes) == 0 {
			t.Logf("%.4000s", output[name])
		}
	}
	slices.Sort(outcomes["skip"])
	return outcomes
}

// brokerTests names the tests that use the broker in KGO_SEEDS. The package's others
// say nothing about a broker, and some dial fixed local ports that are not ours.
func brokerTests(t *testing.T) []string {
	dir := strings.TrimSpace(rig.Output(t, "", "go", "list", "-f", "{{.Dir}}", suite))
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	rig.Check(t, err)
	// mentions has the names and the literals in each function.
	mentions := map[string][]string{}
	for _, path := range files {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		rig.Check(t, err)
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && f.Recv == nil {
				for node := range ast.Preorder(f.Body) {
					switch node := node.(type) {
					case *ast.Ident:
						mentions[f.Name.Name] = append(mentions[f.Name.Name], node.Name)
					case *ast.BasicLit:
						mentions[f.Name.Name] = append(mentions[f.Name.Name], node.Value)
					}
				}
			}
		}
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(mentions)) {
		if strings.HasPrefix(name, "Test") && reaches(mentions, name, `"KGO_SEEDS"`, map[string]bool{}) {
			names = append(names, name)
		}
	}
	return names
}

func reaches(mentions map[string][]string, from, to string, seen map[string]bool) bool {
	if seen[from] {
		return false
	}
	seen[from] = true
	return from == to || slices.ContainsFunc(mentions[from], func(next string) bool { return reaches(mentions, next, to, seen) })
}
