package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

type consumeOptions struct {
	fromBeginning, atOffset bool
	offset                  int64
	since                   cli.TimeFlag
	partitions              []int32
	group                   string
	limit                   int64
	untilEnd                bool
	fetch                   client.FetchConfig
	format                  format
}

func ConsumeCommand(p cli.Process) *cobra.Command {
	var o consumeOptions
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one value on each line",
		Long: `Print a topic's records, one value on each line, until Ctrl-C, --max or --until-end.

It prints what is written from now on, unless it is told where to start; --until-end alone
starts at the beginning. With --group it goes on from the group's offsets, or from the
beginning where there are none, and commits only what it has printed.

Records are in order within a partition. A null is an empty line; --json tells them apart.
On a terminal, control characters are spelt out. Into a pipe or a file go the bytes as they are.
If records are deleted or lost before it has printed them, it says so, goes on, and exits with 1.`,
		Example: `  troupe consume greetings --from-beginning --until-end
  troupe consume orders --since 15m --json
  troupe consume orders --partition 2 --offset 1041 --max 1
  troupe consume orders --offset -10              the last 10 of each partition, and what follows
  troupe consume orders --group billing --max 100`,
		Args: cli.Args("TOPIC"), ValidArgsFunction: p.Complete(cli.TopicNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.check(cmd) },
	}
	f := cmd.Flags()
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(map[string]string{"max-messages": "max"}[name], name))
	})
	f.BoolVar(&o.fromBeginning, "from-beginning", false, "start at the first record that is kept")
	f.Int64VarP(&o.offset, "offset", "o", 0, "start at this `OFFSET` of each partition; a negative one counts from the end")
	f.Var(&o.since, "since", "start at an age or a `TIME`, such as 15m or 2026-03-01T14:30")
	f.Int32SliceVarP(&o.partitions, "partition", "p", nil, "read only this `PARTITION`; may be repeated")
	f.StringVarP(&o.group, "group", "g", "", "read as a member of this `GROUP`")
	f.Int64VarP(&o.limit, "max", "n", 0, "stop after this `NUMBER` of records")
	f.BoolVarP(&o.untilEnd, "until-end", "e", false, "stop after the records that are there now")
	f.BoolVar(&o.fetch.ReadUncommitted, "uncommitted", false, "show the records of open and aborted transactions too")
	f.StringVarP(&o.format.separator, "key-separator", "K", "", "print each key too, and then this `TEXT`; \\t is a tab")
	f.BoolVar(&o.format.asJSON, "json", false, "print each record in JSON, with its key, headers, offset and time")
	f.BoolVar(&o.format.raw, "raw", false, "print the bytes as they are, even on a terminal")
	cli.CompleteFlag(cmd, "group", p.Complete(cli.GroupNames))
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error { return o.run(ctx, s, args[0]) }))
}

func (o *consumeOptions) check(cmd *cobra.Command) error {
	changed := cmd.Flags().Changed
	o.atOffset, o.format.separator = changed("offset"), unescapeTab(o.format.separator)
	switch {
	case changed("group") && o.group == "":
		return errors.New("the group's name is empty")
	case o.group != "" && (o.atOffset || changed("since")):
		return errors.New("a group goes on from its own offsets; move them with 'troupe group reset'")
	}
	return cmp.Or(cli.Positive(cmd, "max"), cli.AtMostOne(cmd, "from-beginning", "offset", "since"), cli.AtMostOne(cmd, "group", "partition"),
		cli.AtMostOne(cmd, "json", "raw"), cli.AtMostOne(cmd, "json", "key-separator"))
}

func (o *consumeOptions) run(ctx context.Context, s *cli.Session, name string) error {
	topic, err := s.Topic(ctx, name)
	if err != nil {
		return err
	}
	partitions, err := cli.Partitions(topic, o.partitions)
	if err != nil {
		return err
	}
	o.format.raw = o.format.raw || !s.Terminal.Out
	t := &printer{session: s, format: o.format, limit: o.limit}
	var extents map[client.TopicPartition]client.Extent
	if o.untilEnd || o.atOffset {
		if extents, err = o.readableExtents(ctx, s, partitions); err != nil {
			return err
		}
	}
	for _, tp := range partitions {
		if o.atOffset && o.offset >= 0 && o.offset < extents[tp].Start {
			t.reportDeleted(tp, o.offset)
		}
	}
	if o.untilEnd {
		t.ends = map[client.TopicPartition]int64{}
		for _, tp := range partitions {
			if extents[tp].Start < extents[tp].End {
				t.ends[tp] = extents[tp].End
			}
		}
	}
	if o.group != "" {
		if err := t.reportEmptied(ctx, o.group, extents); err != nil {
			return err
		}
		return t.followInGroup(ctx, client.ConsumerConfig[[]byte, []byte]{Group: o.group, Topics: []string{name}, Reset: client.ResetNever, Fetch: o.fetch})
	}
	reader, err := client.NewReader(s.Client, client.ReaderConfig[[]byte, []byte]{Reset: client.ResetNever, Fetch: o.fetch})
	if err != nil {
		return err
	}
	for _, tp := range partitions {
		if err := reader.Assign(o.start(extents[tp]), tp); err != nil {
			return err
		}
	}
	if !o.fromBeginning && !o.atOffset && o.since.IsZero() && !o.untilEnd && s.Terminal.Err {
		s.Notef("Waiting for new records in %s. --from-beginning shows the earlier ones.", name)
	}
	t.periodic = func(ctx context.Context) error { return o.assignNewPartitions(ctx, s, reader, &topic) }
	return t.follow(ctx, reader)
}

// assignNewPartitions gives the reader the partitions that the topic has gained.
func (o *consumeOptions) assignNewPartitions(ctx context.Context, s *cli.Session, reader *client.Reader[[]byte, []byte], known *client.Topic) error {
	if len(o.partitions) > 0 || o.untilEnd {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, periodicInterval)
	defer cancel()
	now, err := s.Admin.Topic(ctx, known.Name)
	if err != nil {
		return nil //nolint:nilerr // The reader survives an outage, and the next check may succeed.
	}
	from := client.AtStart()
	if !o.since.IsZero() {
		from = client.AtTime(o.since.Time)
	}
	for n := len(known.Partitions); n < len(now.Partitions); n++ {
		if err := reader.Assign(from, client.TopicPartition{Topic: now.Name, Partition: int32(n)}); err != nil {
			return err
		}
		known.Partitions = now.Partitions[:n+1]
	}
	return nil
}

// readableExtents gives the partitions' extents, each ending where this reader must stop.
func (o *consumeOptions) readableExtents(ctx context.Context, s *cli.Session, partitions []client.TopicPartition) (map[client.TopicPartition]client.Extent, error) {
	extents, err := s.Admin.Extents(ctx, partitions[0].Topic)
	if err != nil {
		return nil, err
	}
	var last int64
	for _, tp := range partitions {
		extent, known := extents[tp]
		if !known {
			return nil, fmt.Errorf("partition %v has no leader that answers; --partition can leave it out", tp)
		}
		last = max(last, extent.End)
		if !o.fetch.ReadUncommitted && extent.Stable < extent.End {
			s.Notef("An open transaction hides the last %d offsets of %v; --uncommitted shows them.", extent.End-extent.Stable, tp)
			extent.End = extent.Stable
		}
		extents[tp] = extent
	}
	if o.offset > last {
		return nil, fmt.Errorf("there is no offset %d yet: the topic ends at %d", o.offset, last)
	}
	return extents, nil
}

func (o *consumeOptions) start(extent client.Extent) client.Position {
	switch {
	case o.atOffset && o.offset < 0:
		return client.AtOffset(max(extent.End+o.offset, extent.Start))
	case o.atOffset:
		return client.AtOffset(max(min(o.offset, extent.End), extent.Start))
	case !o.since.IsZero():
		return client.AtTime(o.since.Time)
	case o.fromBeginning || o.untilEnd:
		return client.AtStart()
	default:
		return client.AtEnd()
	}
}
