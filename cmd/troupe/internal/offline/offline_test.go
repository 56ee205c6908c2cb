package offline_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/offline"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/testkit"
)

func TestVerifyAndDump(t *testing.T) {
	cluster := testkit.NewCluster(t)
	cluster.CreateTopic("t", 1, "segment.bytes=1048576")
	sh := clitest.New(t, cluster.Bootstrap(), offline.Command, records.ProduceCommand, records.ConsumeCommand)
	// No two of the long values share a segment, so the segments start at 0, 2 and 4.
	for i := range 3 {
		sh.Input(fmt.Sprintf("%s\nshort\x1b%d\n", strings.Repeat("x", 600_000), i)).OK("produce", "t", "-H", "h=1")
	}
	served, data := sh.OK("consume", "t", "-e", "--json"), cluster.Broker(1).DataDir()
	if r := sh.Run("log", "verify", data); !strings.Contains(r.Stderr, "a broker is running") {
		t.Errorf("while it runs: %+v", r)
	}
	cluster.Broker(1).Stop()

	folder := filepath.Join(data, "t-0")
	sh.Shows("t 0 0 6 3 6 1.8 MB ok No damage in 1 partition", "log", "verify", data)
	if dumped := sh.OK("log", "dump", folder, "--json"); dumped != served {
		t.Error("the dump is not what the broker served")
	}
	sh.Shows(`key=null value="short\x1b1" header "h"="1"`, "log", "dump", folder, "--offset", "3", "--max", "1")
	if n := strings.Count(sh.OK("log", "dump", filepath.Join(folder, "00000000000000000002.log"), "--json"), "\n"); n != 2 {
		t.Errorf("one segment has %d records", n)
	}
	sh.Fails(cli.ExitFailure, "name one partition's", "log", "dump", data)
	sh.Fails(cli.ExitFailure, "holds no partition", "log", "verify", t.TempDir())

	flip := func(at int) func([]byte) []byte {
		return func(b []byte) []byte { b[at] ^= 1; return b }
	}
	for _, c := range []struct {
		file   string
		change func([]byte) []byte
		code   int
		want   string
	}{
		{"00000000000000000002.log", flip(1000), cli.ExitFailure, "affects offset 2 and later: the batch fails its checksum"},
		{"00000000000000000002.log", flip(7), cli.ExitFailure, "offset 3 where 2 is due"},
		{"00000000000000000002.log", func([]byte) []byte { return nil }, cli.ExitFailure, "the file is missing"},
		{"00000000000000000004.log", func(b []byte) []byte { return b[:len(b)-1] }, cli.ExitFailure, "the file ends too soon"},
		{"00000000000000000004.log", func(b []byte) []byte { return append(b, b[:30]...) }, cli.ExitOK, "a broker cuts the log at offset 6"},
		{"00000000000000000000.index", flip(0), cli.ExitOK, "does not match its checksum"},
		{"troupe.checkpoint", flip(20), cli.ExitOK, "a broker rebuilds it"},
	} {
		path := filepath.Join(folder, c.file)
		intact, err := os.ReadFile(path)
		sh.Check(err)
		if changed := c.change(slices.Clone(intact)); changed == nil {
			sh.Check(os.Remove(path))
		} else {
			sh.Check(os.WriteFile(path, changed, 0o600))
		}
		if r := sh.Run("log", "verify", folder); r.Code != c.code || !strings.Contains(r.Stdout, c.want) || strings.Count(r.Stdout, folder) != 1 {
			t.Errorf("%s: got %+v, want %d and only %q", c.file, r, c.code, c.want)
		}
		if r := sh.Run("log", "dump", folder, "--json"); r.Code != c.code || !strings.Contains(r.Stdout, `"offset":4,`) {
			t.Errorf("%s, %s: the dump exits with %d and says %q", c.file, c.want, r.Code, r.Stderr)
		}
		sh.Check(os.WriteFile(path, intact, 0o600))
	}
}
