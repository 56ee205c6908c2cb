package offline_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/offline"
	"github.com/troupe-mq/troupe/messages/batch"
)

// A set has no checkpoint, and nor has the log of a broker that was killed in its first minute.
func TestDumpPrintsTheBatchesAfterDamageAndFails(t *testing.T) {
	sh := clitest.New(t, "", offline.Command)
	set := filepath.Join(t.TempDir(), "set-aside", "orders-3", "2026-03-01T14-30-00.000Z")
	sh.Check(os.MkdirAll(set, 0o750))
	var log []byte
	for offset := range int64(4) {
		var builder batch.Builder
		builder.Add(1, nil, fmt.Appendf(nil, "v%d", offset))
		b := builder.Build()
		b.SetBaseOffset(offset)
		log = append(log, b...)
	}
	size := len(log) / 4
	for name, c := range map[string]struct {
		at      int
		printed string
	}{
		"a record":        {2*size - 3, "023"},
		"the last record": {4*size - 3, "012"},
		"a length":        {size + 9, "023"},
		"an offset":       {size + 5, "0123"},
		"an epoch":        {size + 13, "0123"},
	} {
		log[c.at] ^= 1
		sh.Check(os.WriteFile(filepath.Join(set, "00000000000000000000.log"), log, 0o600))
		log[c.at] ^= 1
		r, printed := sh.Run("log", "dump", set, "--json"), ""
		for _, after := range strings.Split(r.Stdout, `"value":"v`)[1:] {
			printed += after[:1]
		}
		if r.Code != cli.ExitFailure || printed != c.printed || !strings.HasPrefix(r.Stdout, `{"topic":"orders","partition":3,`) {
			t.Errorf("%s: got %+v, want the values %s", name, r, c.printed)
		}
	}
	sh.Fails(cli.ExitFailure, "such as "+set, "log", "dump", filepath.Dir(set))
}
