//go:build integration

package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestRollingRestartShowsJavaNoError(t *testing.T) {
	t.Parallel()
	c := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3})
	c.CreateTopic("steady", 6, 3, "min.insync.replicas=2")
	stop := filepath.Join(t.TempDir(), "stop")
	app := rig.NewProcess(t, "java", rig.Java(rig.CompileJava(t, "testdata/Steady.java"), "Steady", c.Bootstrap(), "steady", stop)...)
	app.Launch()
	progress := func() {
		before := strings.Count(app.Log(), "progress\n")
		app.Await("more records", func() error {
			if strings.Count(app.Log(), "progress\n") < before+2 {
				return errors.New("none came")
			}
			return nil
		})
	}

	progress()
	for _, b := range c.Brokers {
		rig.Check(t, b.Stop())
		progress()
		b.Start()
		c.AwaitInSync("steady")
		c.AwaitInSync("__consumer_offsets")
		progress()
	}
	rig.Check(t, os.WriteFile(stop, nil, 0o644))
	rig.Check(t, app.Wait())

	totals := regexp.MustCompile(`(?m)^sent (\d+), acknowledged (\d+), read (\d+), repeats 0, errors 0, rebalances 0$`).FindStringSubmatch(app.Log())
	if totals == nil || totals[1] != totals[2] || totals[1] != totals[3] {
		t.Fatal("the application saw an error, or not each record once")
	}
	t.Log(totals[0])
}
