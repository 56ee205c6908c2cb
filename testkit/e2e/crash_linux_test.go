package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func appendTo(t *testing.T, path string, data []byte) {
	f := must(os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0))(t)
	must(f.Write(data))(t)
	rig.Check(t, f.Close())
}

func TestRealProcessSurvivesKillsAndDamage(t *testing.T) {
	t.Parallel()
	const partitions = 3
	c := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 1})
	c.CreateTopic("t", partitions, 1, "internal.segment.bytes=8192", "index.interval.bytes=512")
	broker := c.Broker(1)
	l := startLoad(t, c, "t", partitions, uncompressed(), kgo.ProducerBatchMaxBytes(4096))

	tear := func(tail []byte) func(string) {
		return func(partition string) {
			files := segments(t, broker.Dir, partition)
			appendTo(t, files[len(files)-1], tail)
		}
	}
	indexes := func(harm func(path string) error) func(string) {
		return func(partition string) {
			for _, file := range must(filepath.Glob(filepath.Join(broker.Dir, partition, "*index")))(t) {
				rig.Check(t, harm(file))
			}
		}
	}
	unwritten := batchOf(quarterSegment)
	clear(unwritten[500:])
	damage := []func(partition string){
		func(string) {},
		tear(batchOf(quarterSegment)[:7]),
		tear(batchOf(quarterSegment)[:500]),
		tear(unwritten),
		tear(make([]byte, 4096)),
		indexes(os.Remove),
		indexes(func(path string) error { return os.Truncate(path, 5) }),
	}
	for round := range 2 * len(damage) {
		broker.Kill()
		for i := range int32(partitions) {
			damage[(round+int(i))%len(damage)](messages.PartitionName("t", i))
		}
		broker.Start()
		l.progress()
	}
	rig.Check(t, broker.Stop())
	broker.Start()
	l.verify()
}
