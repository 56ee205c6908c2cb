package offline

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/recordfmt"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
)

var errDone = errors.New("all that was asked for has been printed")

type dump struct {
	from, limit int64
	onlyBatches bool

	asJSON bool
	// only is the name of the one segment to print, if any.
	only      string
	topic     string
	partition int32
	out       *bufio.Writer
	file      string
	count     int64
}

func dumpCommand(p cli.Process) *cobra.Command {
	var d dump
	cmd := &cobra.Command{
		Use:   "dump PATH",
		Short: "Print the batches and records of a partition's folder, or of one segment",
		Long: `Print the batches and records of a partition's folder, or of one of its .log files.

It shows what is on the disk, which includes the records of aborted transactions, and those
that were deleted or never acknowledged. With --json it prints only the records, in the form
that 'troupe produce --json' takes. At damage it goes on with the next intact batch, and exits with 1.

It also reads the records that a recovery has cut from a log: name a set in the data folder's
set-aside folder.`,
		Example: `  troupe log dump ./troupe-data/orders-0 --offset 1041 --max 5
  troupe log dump ./troupe-data/orders-0 --json > rescued.jsonl
  troupe log dump ./troupe-data/set-aside/orders-0/2026-03-01T14-30-00.000Z`,
		Args: cli.Args("PATH"),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if d.from < 0 {
				return errors.New("--offset cannot be negative")
			}
			return cmp.Or(cli.Positive(cmd, "max"), cli.AtMostOne(cmd, "json", "batches"))
		},
	}
	f := cmd.Flags()
	f.Int64VarP(&d.from, "offset", "o", 0, "start at this `OFFSET`")
	f.Int64VarP(&d.limit, "max", "n", 0, "stop after this `NUMBER` of records, or with --batches of batches")
	f.BoolVar(&d.onlyBatches, "batches", false, "print the batches without their records")
	return p.Local(cmd, func(ctx context.Context, s *cli.Session, args []string) error { return d.run(ctx, s, args[0]) })
}

func (d *dump) run(ctx context.Context, s *cli.Session, path string) error {
	if name := filepath.Base(path); segmentName.MatchString(name) {
		base, err := strconv.ParseInt(strings.TrimSuffix(name, ".log"), 10, 64)
		if _, missing := os.Stat(path); err != nil || missing != nil {
			return cmp.Or(missing, err)
		}
		path, d.only, d.from = filepath.Dir(path), name, max(d.from, base)
	}
	found, err := findPartitions(s, path)
	if err != nil {
		return err
	}
	if found[0].path != path {
		return fmt.Errorf("%s is a data folder; name one partition's, such as %s", path, found[len(found)-1].path)
	}
	d.topic, d.partition = found[0].identity()
	d.asJSON, d.out = s.JSON, bufio.NewWriter(s.Stdout)
	inspection, err := storage.Salvage(vfs.OS, path, d.from, func(b storage.StoredBatch) error { return cmp.Or(ctx.Err(), d.print(b)) })
	if errors.Is(err, errDone) {
		err = nil
	}
	if err = cmp.Or(d.out.Flush(), err); err != nil {
		return err
	}
	for _, repair := range inspection.Repairs {
		s.Warnf("%s", repair)
	}
	for _, damage := range inspection.Damage {
		if d.only == "" || filepath.Base(damage.File) == d.only {
			err = errors.Join(err, damage)
		}
	}
	return err
}

func (d *dump) full() bool { return d.limit > 0 && d.count == d.limit }

// print checks for a write error only once, since d.out remembers the first.
func (d *dump) print(b storage.StoredBatch) error {
	if d.only != "" && filepath.Base(b.File) != d.only {
		return errDone
	}
	if !d.asJSON {
		if b.File != d.file {
			d.file = b.File
			fmt.Fprintln(d.out, display.Safe(b.File))
		}
		fmt.Fprintln(d.out, describeBatch(b))
	}
	var failed error
	if d.onlyBatches {
		d.count++
	} else if !b.IsControl() {
		failed = b.Each(func(r *batch.Record) bool {
			if r.Offset >= d.from {
				d.count++
				fmt.Fprintf(d.out, "%s", d.line(r))
			}
			return !d.full()
		})
	}
	if failed != nil {
		return fmt.Errorf("%s: the batch at position %d: %w", b.File, b.Position, failed)
	}
	if _, err := d.out.Write(nil); err != nil || !d.full() {
		return err
	}
	return errDone
}

func describeBatch(b storage.StoredBatch) string {
	text := fmt.Sprintf("  batch %d-%d at position %d: %s, %v, leader epoch %d", b.BaseOffset(), b.LastOffset(), b.Position,
		display.Plural(b.Count(), "record"), display.Bytes(b.Size()), b.LeaderEpoch())
	if b.Codec() != batch.None {
		text += ", " + b.Codec().String()
	}
	if b.ProducerID() >= 0 {
		text += fmt.Sprintf(", producer %d epoch %d", b.ProducerID(), b.ProducerEpoch())
	}
	if b.BaseSequence() >= 0 {
		text += fmt.Sprintf(" sequence %d", b.BaseSequence())
	}
	switch marker, is := b.Marker(); {
	case is && marker.Commit:
		text += ", COMMIT"
	case is:
		text += ", ABORT"
	case b.IsTransactional():
		text += ", transactional"
	}
	return text
}

func (d *dump) line(r *batch.Record) []byte {
	if d.asJSON {
		return display.SafeJSON(recordfmt.AppendLine(nil, d.topic, d.partition, r))
	}
	when := "-"
	if r.Timestamp != batch.NoTimestamp {
		when = time.UnixMilli(r.Timestamp).UTC().Format(recordfmt.TimeLayout)
	}
	line := fmt.Appendf(nil, "    %d  %s  key=%s  value=%s", r.Offset, when, quote(r.Key), quote(r.Value))
	for _, h := range r.Headers {
		line = fmt.Appendf(line, "  header %q=%s", h.Key, quote(h.Value))
	}
	return append(line, '\n')
}

func quote(data []byte) string {
	if data == nil {
		return "null"
	}
	return strconv.Quote(string(data))
}
