package topic

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// summary is a topic in one line. A total is nil unless every partition has told its part.
type summary struct {
	Name       string `json:"name"`
	Internal   bool   `json:"internal"`
	Partitions int    `json:"partition_count"`
	Replicas   int    `json:"replication_factor"`
	// Records counts offsets, so compaction and transactions make it too high.
	Records *display.Count `json:"records"`
	// Size is that of one copy.
	Size *display.Bytes `json:"bytes"`
	cli.Health
}

// sizes holds the size of each broker's copy of each partition.
type sizes map[int32]map[client.TopicPartition]display.Bytes

func sizesOf(dirs []client.LogDir) sizes {
	s := sizes{}
	for _, dir := range dirs {
		if s[dir.Broker] == nil {
			s[dir.Broker] = map[client.TopicPartition]display.Bytes{}
		}
		for tp, replica := range dir.Replicas {
			s[dir.Broker][tp] = display.Bytes(replica.Bytes)
		}
	}
	return s
}

func (s sizes) of(tp client.TopicPartition, broker int32) *display.Bytes {
	if size, known := s[broker][tp]; known {
		return &size
	}
	return nil
}

func summarize(topic client.Topic, extents map[client.TopicPartition]client.Extent, sizes sizes) summary {
	s := summary{Name: topic.Name, Internal: topic.Internal, Partitions: len(topic.Partitions), Records: new(display.Count), Size: new(display.Bytes)}
	s.Add(topic.Partitions...)
	for i, p := range topic.Partitions {
		// A partition that is being moved has more for the time being.
		if i == 0 || len(p.Replicas) < s.Replicas {
			s.Replicas = len(p.Replicas)
		}
		tp := client.TopicPartition{Topic: topic.Name, Partition: p.Partition}
		if extent, known := extents[tp]; known && s.Records != nil {
			*s.Records += display.Count(extent.End - extent.Start)
		} else {
			s.Records = nil
		}
		if size := sizes.of(tp, p.Leader); size != nil && s.Size != nil {
			*s.Size += *size
		} else {
			s.Size = nil
		}
	}
	return s
}

func listCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [PATTERN]",
		Aliases: []string{"ls"},
		Short:   "List the topics, with their size and health",
		Long: `List the topics, or those that match a pattern such as 'orders.*'.

RECORDS counts offsets, so it is too high after compaction or transactions.
SIZE is that of one copy.`,
		Example: "  troupe topic list\n  troupe topic list 'trial-*' --quiet",
		Args:    cli.Args("[PATTERN]"),
	}
	internal := cmd.Flags().BoolP("all", "a", false, "include the cluster's internal topics")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the names")
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		pattern := append(args, "*")[0]
		if _, err := path.Match(pattern, ""); err != nil {
			return cli.Usagef("%q: %w", pattern, err)
		}
		topics, err := s.Admin.Topics(ctx)
		if err != nil {
			return err
		}
		topics = slices.DeleteFunc(topics, func(t client.Topic) bool {
			matches, _ := path.Match(pattern, t.Name)
			return !matches || t.Internal && !*internal
		})
		names := make([]string, len(topics))
		for i, topic := range topics {
			names[i] = topic.Name
		}
		if *quiet {
			return s.PrintNames(names)
		}
		if len(topics) == 0 && !s.JSON {
			if len(args) > 0 {
				s.Notef("No topic matches %s.", pattern)
			} else {
				s.Notef("There are no topics. Make one with 'troupe topic create NAME'.")
			}
			return nil
		}
		return list(ctx, s, topics, names)
	})
}

func list(ctx context.Context, s *cli.Session, topics []client.Topic, names []string) error {
	// A topic that is deleted meanwhile fails this, and should not cost the whole list.
	extents, err := s.Admin.Extents(ctx, names...)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		s.Warnf("%v", err)
	}
	dirs, err := s.Admin.LogDirs(ctx)
	if err != nil {
		return fmt.Errorf("measuring the topics: %w", err)
	}
	summaries, sizes := make([]summary, len(topics)), sizesOf(dirs)
	for i, topic := range topics {
		summaries[i] = summarize(topic, extents, sizes)
	}
	return s.Print(summaries, func(page *display.Page) {
		table := page.Table("TOPIC", "PARTITIONS", "REPLICAS", "RECORDS", "SIZE", "HEALTH")
		for _, t := range summaries {
			table.Row(t.Name, t.Partitions, t.Replicas, t.Records, t.Size, t.Summary())
		}
	})
}
