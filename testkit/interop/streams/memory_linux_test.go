//go:build long

package streams

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestStateIsLargerThanMemory(t *testing.T) {
	const stateBytes, allowed = 512 << 20, 192 << 20
	const keys = stateBytes / ballastBytes
	brokers := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 1})
	l := newLedger(t, brokers)
	dir := t.TempDir()
	app := newCopy(t, brokers, "hoarder", dir)
	// These are the settings that docs/streams.md gives for a memory limit.
	app.Env = append(app.Env, "GOMEMLIMIT=96MiB", "MALLOC_ARENA_MAX=1")
	// pass counts every nth key once more, which takes its state.
	pass := func(what string, nth int) {
		began := time.Now()
		for i := 0; i < keys; i += nth {
			l.feed(strconv.Itoa(i), strconv.Itoa(i))
		}
		l.reach(l.fed, func() {})
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", app.PID()))
		rig.Check(t, err)
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var peakKiB int
		_, err = fmt.Sscan(rest, &peakKiB)
		rig.Check(t, err)
		t.Logf("%s: %d MiB of state, and at most %d MiB resident, in %v", what, stateBytes>>20, peakKiB>>10, time.Since(began).Round(time.Second))
		if peakKiB<<10 > allowed {
			t.Errorf("%s took more than %d MiB", what, allowed>>20)
		}
	}
	app.Launch()
	pass("building", 1)
	pass("updating", 7)
	app.Kill()
	app.Launch()
	pass("after kill -9", 49)
	rig.Check(t, app.Stop())
	rig.Check(t, os.RemoveAll(dir))
	app.Launch()
	pass("restoring it all", 11)
}
