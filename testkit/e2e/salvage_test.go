package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// This follows "Salvaging a damaged log" in docs/recovery.md.
func TestSalvagingTheOnlyCopy(t *testing.T) {
	for _, keep := range []string{"older", "newer"} {
		t.Run(keep, func(t *testing.T) {
			c := start(t, 1, testkit.Setting("log.scrub.interval.ms", "1000"))
			c.CreateTopic("t", 1, "internal.segment.bytes=1024")
			b, values := c.Broker(1), numbered(strings.Repeat("v", 400), 6)
			awaitLeading(t, b, "t", 0)
			for _, value := range values {
				must(produce(b.Addr(), "t", 0, batchOf(value)))(t)
			}
			b.Stop()
			files := segments(t, b.DataDir(), "t-0")
			equal(t, "segments of two records", []int{len(files)}, []int{3})
			data := must(os.ReadFile(files[1]))(t)
			data[len(data)-10] ^= 1
			rig.Check(t, os.WriteFile(files[1], data, 0o600))
			b.Restart()
			folder := filepath.Dir(files[1])
			rig.Eventually(t, "the scrub to take the partition offline", func() error {
				if must(describe(b.Addr(), "t"))(t)[0].Leader != -1 {
					return errors.New("it has a leader")
				}
				return nil
			})

			b.Kill() // With a damaged log, no stop is clean.
			given, want, next := files[2:], values[:3:3], int64(3)
			if keep == "newer" {
				given, want, next = files[:2], values[4:], 6
			}
			patterns := []string{"troupe.checkpoint", "*.suspect", "*.epoch"}
			for _, file := range given {
				patterns = append(patterns, strings.TrimSuffix(filepath.Base(file), "log")+"*")
			}
			for _, pattern := range patterns {
				for _, file := range must(filepath.Glob(filepath.Join(folder, pattern)))(t) {
					rig.Check(t, os.Remove(file))
				}
			}
			b.Restart()

			rig.Eventually(t, "the forced election", func() error {
				request := kmsg.NewPtrElectLeadersRequest()
				request.Version, request.ElectionType = 2, 1
				if _, err := rig.Request(b.Addr(), request); err != nil || must(describe(b.Addr(), "t"))(t)[0].Leader == -1 {
					return errors.Join(err, errors.New("it has none"))
				}
				return nil
			})
			first, end := span(t, connect(t, c), "t", 0)
			equal(t, "the span", []int64{first, end}, []int64{next - int64(len(want)), next})
			equal(t, "the next offset", []int64{must(produce(b.Addr(), "t", 0, batchOf("after")))(t)}, []int64{next})
			equal(t, "the log", valuesOf(read(t, c, "t", 0, len(want)+1)), append(want, "after"))
		})
	}
}
