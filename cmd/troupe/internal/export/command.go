// Package export is `troupe export`, which copies a topic into files.
//
// The files are the record of progress. Each is named for the offsets that it covers
// and appears by a rename, and a run reads whatever offsets no file covers. So a run
// may die at any point, and the next one leaves neither a gap nor an overlap.
package export

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// maxParallel bounds --parallel, as each partition under way has its own connection and buffers.
const maxParallel = 256

// options is a command line, once checked.
type options struct {
	out, format string
	window      window
	fileBytes   int64
	parallel    int
	skipLost    bool
}

func Command(p cli.Process) *cobra.Command {
	var (
		o                      options
		since, until, fileSize string
	)
	cmd := &cobra.Command{
		Use:   "export TOPIC --out DIR",
		Short: "Copy a topic into JSON Lines or Parquet files",
		Long: `Copy a topic's committed records, up to where it ends now, into
DIR/partition=N/FIRST-LAST.FORMAT, for DuckDB, Spark or Hadoop.

A file appears whole or not at all. Run the same command again to add what has been
written since, or to carry on after an interruption.`,
		Example: `  troupe export orders --out orders --format parquet
  troupe export orders --out march --since 2026-03-01 --until 2026-04-01`,
		Args:              cli.Args("TOPIC"),
		ValidArgsFunction: p.Complete(cli.TopicNames),
		PreRunE:           func(*cobra.Command, []string) error { return o.check(since, until, fileSize) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&o.out, "out", "", "the `DIR` to write to, which is made if it is missing")
	f.StringVar(&o.format, "format", "jsonl", "the files' `FORMAT`: jsonl or parquet")
	f.StringVar(&since, "since", "", "only records from this `TIME` on: a date in UTC, RFC 3339, or Unix milliseconds")
	f.StringVar(&until, "until", "", "only records from before this `TIME`")
	f.StringVar(&fileSize, "file-size", "128MiB", "start a new file after this `SIZE` of records, before compression")
	f.IntVar(&o.parallel, "parallel", 4, "export `N` partitions at a time; each takes memory")
	f.BoolVar(&o.skipLost, "skip-lost", false, "go on past records that were deleted before they were exported")
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		r, err := run(ctx, s, args[0], o)
		if err != nil {
			return err
		}
		return s.Print(r, func(page *display.Page) {
			if r.Files == 0 {
				page.Linef("Nothing new to export from %s.", r.Topic)
			} else {
				page.Linef("Exported %s to %s.", r.Topic, r.Out)
				page.Field("Records", display.Count(r.Records))
				page.Field("Files", display.Count(r.Files))
				page.Field("Size", display.Bytes(r.Bytes))
			}
			if r.LostOffsets > 0 {
				page.Linef("Skipped %s offsets that were deleted before they could be exported.", display.Count(r.LostOffsets))
			}
		})
	}))
}

func (o *options) check(since, until, fileSize string) (err error) {
	switch {
	case o.out == "":
		return errors.New("--out must name a folder")
	case strings.Contains(o.out, "://"):
		return fmt.Errorf("--out must name a local folder, and %q is an address: export to a folder, and then upload it", o.out)
	case formats[o.format] == nil:
		return fmt.Errorf("--format is jsonl or parquet, not %q", o.format)
	case o.parallel < 1 || o.parallel > maxParallel:
		return fmt.Errorf("--parallel must be from 1 to %d", maxParallel)
	}
	if o.fileBytes, err = cli.ParseBytes(fileSize); err != nil {
		return fmt.Errorf("--file-size: %w", err)
	}
	if o.fileBytes < 1 {
		return errors.New("--file-size must be more than 0")
	}
	if o.window.Since, err = parseTime("--since", since); err != nil {
		return err
	}
	if o.window.Until, err = parseTime("--until", until); err != nil {
		return err
	}
	if w := o.window; !w.Since.IsZero() && !w.Until.IsZero() && !w.Since.Before(w.Until) {
		return errors.New("--since must be before --until")
	}
	return nil
}

// parseTime takes no age such as 1h, which would mean another time in each run.
func parseTime(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = time.Parse(time.DateOnly, text)
	}
	// A short number is more likely a year, a date or seconds than a time before 1974.
	if millis, bad := strconv.ParseInt(text, 10, 64); bad == nil && (millis == 0 || len(text) >= 12) {
		t, err = time.UnixMilli(millis), nil
	}
	t = t.UTC()
	if err != nil || t.Year() < 1970 || t.Year() > 9999 {
		return t, fmt.Errorf("%s takes a fixed time from 1970 on, such as 2026-03-01, 2026-03-01T09:30:00Z or 1772357400000, not %q", flag, text)
	}
	return t, nil
}

// window is the times to export. A zero end is open.
type window struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// holds reports whether a record's timestamp is within. One that has none is in no range.
func (w window) holds(t time.Time) bool {
	return (w.Since.IsZero() || !t.Before(w.Since)) && (w.Until.IsZero() || !t.IsZero() && t.Before(w.Until))
}

// String gives the flags that ask for the window.
func (w window) String() (flags string) {
	if !w.Since.IsZero() {
		flags += " --since " + w.Since.Format(time.RFC3339Nano)
	}
	if !w.Until.IsZero() {
		flags += " --until " + w.Until.Format(time.RFC3339Nano)
	}
	return flags
}
