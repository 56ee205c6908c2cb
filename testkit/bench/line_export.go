package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// exportPartitions is more than `troupe export` reads at a time.
const exportPartitions = 12

// measureExport exports a topic of five times -log-bytes, once in each format. Its
// values are random, which Parquet cannot compress and JSON has to put in base64.
func measureExport(b *bench) {
	g := b.systems[0].start(b.t, 1)
	topic, _, gen := g.prepareLoad(largeRecords, exportPartitions, 1)
	written, err := gen.run(time.Hour, 5*b.LogBytes)
	rig.Check(b.t, err)
	for _, format := range []string{"jsonl", "parquet"} {
		out := filepath.Join(b.t.TempDir(), format)
		export := rig.NewProcess(b.t, "export", rig.TroupePath(b.t), "export", topic, "-b", g.Bootstrap(), "--out", out, "--format", format, "--json")
		start := time.Now()
		export.Launch()
		peak := peakResident(export)
		rig.Check(b.t, export.Wait())
		written.elapsed = time.Since(start)

		var result struct{ Records int64 }
		if err := json.Unmarshal([]byte(export.Log()), &result); err != nil || result.Records != written.records || peak == 0 {
			b.t.Fatalf("with a peak of %d bytes, an export of %d records said: %s", peak, written.records, export.Log())
		}
		prefix := "export of " + figure(float64(written.bytes)/1e9) + " GB as " + format + ": "
		b.report.add(g.system, prefix+"peak resident memory", "MB", float64(peak)/1e6, atMost(200, absolute))
		b.report.add(g.system, prefix+"rate", "MB/s", written.megabytesPerSecond())
		rig.Check(b.t, os.RemoveAll(out))
	}
}

// peakResident follows the kernel's high-water mark until a process ends. The figure
// that wait(2) gives would include the memory of this process, which started it.
func peakResident(p *rig.Process) (bytes int64) {
	for ; p.Running(); time.Sleep(5 * time.Millisecond) {
		status, _ := processStatus(p.PID()) // It is empty once the process has ended.
		bytes = max(bytes, int64(status.VmHWM))
	}
	return bytes
}
