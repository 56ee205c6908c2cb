package offline

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
)

type checkResult struct {
	Folder    string `json:"folder"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start_offset"`
	End       int64  `json:"end_offset"`
	Segments  int    `json:"segments"`
	// Records and Bytes count what passed its checks.
	Records display.Count `json:"records"`
	Bytes   display.Bytes `json:"bytes"`
	Damage  []string      `json:"damage"`
	Repairs []string      `json:"repairs"`
}

func verifyCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FOLDER...",
		Short: "Check every batch in a data folder, or in a partition's",
		Long: `Check every batch's checksum, the order of offsets and epochs, and the indexes, against
each log's checkpoint. It changes nothing, so it suits a backup too.

It exits with 1 if it finds damage: a fault in records that had reached the disk. A write
that a crash cut short is reported too, but is no damage, and the next start removes it.`,
		Example: "  troupe log verify ./troupe-data\n  troupe log verify ./troupe-data/orders-0 --json",
		Args:    cli.Args("FOLDER..."),
	}
	return p.Local(cmd, func(ctx context.Context, s *cli.Session, paths []string) error {
		var partitions []partition
		for _, path := range paths {
			found, err := findPartitions(s, path)
			if err != nil {
				return err
			}
			partitions = append(partitions, found...)
		}
		results, err := verify(ctx, s, partitions)
		if err != nil {
			return err
		}
		if err := s.Print(results, func(page *display.Page) { drawResults(page, results) }); err != nil {
			return err
		}
		if n := countDamaged(results); n > 0 {
			return fmt.Errorf("found damage in %d of %s; a broker that starts on it copies the records back if another replica has them; for the only copy, see docs/recovery.md", n, display.Plural(len(results), "partition"))
		}
		return nil
	})
}

func verify(ctx context.Context, s *cli.Session, partitions []partition) ([]checkResult, error) {
	var done, total int64
	for _, p := range partitions {
		total += p.bytes
	}
	bar := s.Progress("Verifying", display.InBytes)
	defer bar.Done()
	var results []checkResult
	for _, p := range partitions {
		v := checkResult{Folder: p.path, Damage: []string{}, Repairs: []string{}}
		v.Topic, v.Partition = p.identity()
		found, err := storage.Inspect(vfs.OS, p.path, math.MinInt64, func(b storage.StoredBatch) error {
			v.Bytes += display.Bytes(b.Size())
			if !b.IsControl() {
				v.Records += display.Count(b.Count())
			}
			bar.Set(done+int64(v.Bytes), total)
			return ctx.Err()
		})
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			// One bad sector should not hide the state of the other partitions.
			v.Damage = append(v.Damage, "cannot read it all: "+err.Error())
		default:
			v.Start, v.End, v.Segments, v.Repairs = found.Start, found.End, found.Segments, append(v.Repairs, found.Repairs...)
			for _, damage := range found.Damage {
				v.Damage = append(v.Damage, damage.Error())
			}
		}
		results, done = append(results, v), done+p.bytes
	}
	return results, nil
}

func countDamaged(results []checkResult) (n int) {
	for _, v := range results {
		n += min(len(v.Damage), 1)
	}
	return n
}

func drawResults(page *display.Page, results []checkResult) {
	var records display.Count
	var bytes display.Bytes
	var table *display.Table
	for _, v := range results {
		records, bytes = records+v.Records, bytes+v.Bytes
		var state any = "ok"
		switch {
		case len(v.Damage) > 0:
			state = display.Alert("damaged")
		case len(v.Repairs) > 0:
			state = "repairable"
		case v.Bytes == 0:
			continue
		}
		if table == nil {
			table = page.Table("TOPIC", "PARTITION", "START", "END", "SEGMENTS", "RECORDS", "SIZE", "RESULT")
		}
		table.Row(v.Topic, v.Partition, v.Start, v.End, v.Segments, v.Records, v.Bytes, state)
	}
	if table != nil {
		page.Gap()
	}
	for _, v := range results {
		for _, damage := range v.Damage {
			page.Alertf("%s", damage)
		}
		for _, repair := range v.Repairs {
			page.Linef("%s", repair)
		}
	}
	if countDamaged(results) == 0 {
		page.Linef("No damage in %s, with %s (%v).", display.Plural(len(results), "partition"), display.Plural(records, "record"), bytes)
	}
}
