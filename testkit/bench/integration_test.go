//go:build integration

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// Each line checks its records, so a tiny run tests both the benchmark and the broker.
func TestEveryLineRuns(t *testing.T) {
	for _, l := range lines {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "bench.json")
			rig.Check(t, run([]string{"-quick", "-systems", "troupe,pipe", "-lines", l.name, "-json", path}))
			data, err := os.ReadFile(path)
			rig.Check(t, err)
			var r report
			rig.Check(t, json.Unmarshal(data, &r))
			if len(r.Metrics) == 0 || r.Metrics[0].Results["Troupe"].Samples == nil {
				t.Errorf("no figures in:\n%s", data)
			}
		})
	}
}
