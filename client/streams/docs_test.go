package streams_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualQuotesTheExamples(t *testing.T) {
	flat := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	examples, quoted := flat(must(os.ReadFile("example_test.go"))), 0
	for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllSubmatch(must(os.ReadFile("../../docs/streams.md")), -1) {
		// Package disk is kept out of this test binary, which would take far longer to build.
		if code := flat(block[1]); strings.Contains(examples, code) {
			quoted++
		} else if !strings.Contains(code, "disk.Storage") {
			t.Errorf("no example has this:\n%s", block[1])
		}
	}
	if quoted == 0 {
		t.Error("the manual quotes no example")
	}
}
