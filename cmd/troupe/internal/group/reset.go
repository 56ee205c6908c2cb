package group

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

var targetFlags = []string{"to-earliest", "to-latest", "to-offset", "to-time", "shift-by"}

type resetOptions struct {
	topics           []string
	partitions       []int32
	earliest, latest bool
	offset, shift    int64
	at               cli.TimeFlag
	relative, dryRun bool
	yes              *bool
}

type move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"old_offset"`
	To        int64  `json:"new_offset"`
	// Change is negative for records that will be read again.
	Change int64 `json:"change"`
}

type resetResult struct {
	Group      string `json:"group"`
	Applied    bool   `json:"applied"`
	Partitions []move `json:"partitions"`
}

func resetCommand(p cli.Process) *cobra.Command {
	var o resetOptions
	cmd := &cobra.Command{
		Use:   "reset NAME",
		Short: "Move a stopped group's offsets, to read again or to skip",
		Long: `Move a group's offsets, to read records again or to skip them.

The group must have no members. An offset outside a partition becomes its nearer end.
The output shows the old offsets, in case they are wanted back.`,
		Example: `  troupe group reset billing --to-earliest --dry-run
  troupe group reset billing --to-time 2h
  troupe group reset billing --topic orders --partition 3 --shift-by 1`,
		Args: cli.Args("NAME"), ValidArgsFunction: p.Complete(cli.GroupNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			o.relative = cmd.Flags().Changed("shift-by")
			switch {
			case !o.earliest && !o.latest && !slices.ContainsFunc(targetFlags[2:], cmd.Flags().Changed):
				return errors.New("say where to, with --to-earliest, --to-latest, --to-offset, --to-time or --shift-by")
			case o.offset < 0:
				return errors.New("--to-offset cannot be negative")
			case cmd.Flags().Changed("topic") && len(o.topics) == 0:
				return errors.New("--topic names no topic; leave it out to reset them all")
			case len(o.partitions) > 0 && len(o.topics) != 1:
				return errors.New("--partition needs one --topic")
			}
			return cli.AtMostOne(cmd, targetFlags...)
		},
	}
	f := cmd.Flags()
	f.BoolVar(&o.earliest, "to-earliest", false, "to the first record that is kept")
	f.BoolVar(&o.latest, "to-latest", false, "past the last record")
	f.Int64Var(&o.offset, "to-offset", 0, "to this `OFFSET`")
	f.Var(&o.at, "to-time", "to the first record since an age or a `TIME`, such as 2h or 2026-03-01T14:30")
	f.Int64Var(&o.shift, "shift-by", 0, "forward by a `NUMBER` of offsets, or back if it is negative")
	f.StringSliceVar(&o.topics, "topic", nil, "only this `TOPIC`; may be repeated (default: all that the group has read)")
	f.Int32SliceVar(&o.partitions, "partition", nil, "only this `PARTITION` of the topic; may be repeated")
	f.BoolVar(&o.dryRun, "dry-run", false, "show the new offsets, and change nothing")
	o.yes = cli.YesFlag(cmd)
	cli.CompleteFlag(cmd, "topic", p.Complete(cli.TopicNames))
	return cli.Named("group", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error { return o.run(ctx, s, args[0]) }))
}

func (o *resetOptions) run(ctx context.Context, s *cli.Session, name string) error {
	group, err := s.Group(ctx, name)
	switch {
	case errors.Is(err, kerr.GroupIDNotFound) && len(o.topics) > 0:
		s.Notef("There is no group %s yet, so this makes one.", name)
	case err != nil:
		return err
	case !o.dryRun:
		if err := requireIdle(group); err != nil {
			return err
		}
	}
	committed, err := s.Admin.GroupOffsets(ctx, name)
	if err != nil {
		return err
	}
	result := resetResult{Group: name, Applied: !o.dryRun}
	if result.Partitions, err = o.plan(ctx, s, committed); err != nil {
		return err
	}
	if result.Applied {
		offsets := map[client.TopicPartition]client.Offset{}
		for _, m := range result.Partitions {
			tp := client.TopicPartition{Topic: m.Topic, Partition: m.Partition}
			offsets[tp] = client.Offset{Next: m.To, Metadata: committed[tp].Metadata}
		}
		if err := s.Confirm(ctx, *o.yes, "Reset group %s in %s? It %s.", name, display.Plural(len(offsets), "partition"), result.effect("will")); err != nil {
			return err
		}
		if err := s.Admin.SetGroupOffsets(ctx, name, offsets); err != nil {
			return err
		}
	}
	return s.Print(result, result.draw)
}

func (o *resetOptions) plan(ctx context.Context, s *cli.Session, committed map[client.TopicPartition]client.Offset) ([]move, error) {
	topics := slices.Clone(o.topics)
	if len(topics) == 0 {
		for tp := range committed {
			topics = append(topics, tp.Topic)
		}
	}
	slices.Sort(topics)
	if len(topics) == 0 {
		return nil, errors.New("the group has committed nothing, so name a topic with --topic")
	}
	var moves []move
	for _, name := range slices.Compact(topics) {
		topic, err := s.Topic(ctx, name)
		if err != nil {
			return nil, err
		}
		partitions, err := cli.Partitions(topic, o.partitions)
		if err != nil {
			return nil, err
		}
		var atTime map[client.TopicPartition]int64
		if !o.at.IsZero() {
			if atTime, err = s.Admin.OffsetsAt(ctx, o.at.Time, name); err != nil {
				return nil, err
			}
		}
		extents, err := s.Admin.Extents(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, tp := range partitions {
			extent, known := extents[tp]
			if !known {
				return nil, fmt.Errorf("partition %v has no leader that answers, so nothing was changed; --partition can leave it out", tp)
			}
			lag := extent.Lag(tp, committed)
			at := extent.End - lag.Records
			to := min(max(o.target(extent, at, atTime[tp]), extent.Start), extent.End)
			moves = append(moves, move{name, tp.Partition, cli.Known(lag.Committed), to, to - at})
		}
	}
	return moves, nil
}

func (o *resetOptions) target(extent client.Extent, now, atTime int64) int64 {
	switch {
	case o.earliest:
		return extent.Start
	case o.latest:
		return extent.End
	case !o.at.IsZero():
		return atTime
	case o.relative:
		return now + min(o.shift, extent.End)
	default:
		return o.offset
	}
}

func (r resetResult) effect(verb string) string {
	var again, skipped int64
	for _, m := range r.Partitions {
		again, skipped = again+max(-m.Change, 0), skipped+max(m.Change, 0)
	}
	return fmt.Sprintf("%s read %s again, and skip %v", verb, display.Plural(again, "record"), display.Count(skipped))
}

func (r resetResult) draw(page *display.Page) {
	table := page.Table("TOPIC", "PARTITION", "OLD OFFSET", "NEW OFFSET", "CHANGE")
	for _, m := range r.Partitions {
		table.Row(m.Topic, m.Partition, m.From, m.To, display.Count(m.Change))
	}
	page.Gap()
	if r.Applied {
		page.Linef("Reset group %s. It %s.", r.Group, r.effect("will"))
	} else {
		page.Linef("Nothing was changed. Group %s %s.", r.Group, r.effect("would"))
	}
}
