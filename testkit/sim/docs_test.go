package sim

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryExampleInTheDocsIsATest(t *testing.T) {
	read := func(name string) string {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	var tests strings.Builder
	for _, pattern := range []string{"../*_test.go", "../*/*_test.go"} {
		names, err := filepath.Glob(pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range names {
			tests.WriteString(read(name))
		}
	}
	examples := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../docs/testkit.md")+read("../../docs/testing.md"), -1)
	if len(examples) == 0 {
		t.Fatal("the pages have no examples")
	}
	for _, example := range examples {
		if !strings.Contains(tests.String(), example[1]) {
			t.Errorf("no test has this example:\n%s", example[1])
		}
	}
}
