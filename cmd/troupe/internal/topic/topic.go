// Package topic is "troupe topic".
package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

func Command(p cli.Process) *cobra.Command {
	cmd := cli.Group("topic", "Create, inspect, change and delete topics",
		createCommand(p), listCommand(p), describeCommand(p), alterCommand(p), deleteCommand(p))
	cmd.Aliases = []string{"topics"}
	return cmd
}

// kafkaSpelling accepts the flag names of kafka-topics and kafka-configs.
func kafkaSpelling(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	own := map[string]string{"replication-factor": "replicas", "config": "set", "add-config": "set", "delete-config": "reset"}
	return pflag.NormalizedName(cmp.Or(own[name], name))
}

type created struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
	Created    bool   `json:"created"`
}

func createCommand(p cli.Process) *cobra.Command {
	var spec client.TopicSpec
	var assignments []string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Create a topic",
		Example: `  troupe topic create orders --partitions 6 --replicas 3
  troupe topic create prices --set cleanup.policy=compact --if-not-exists`,
		Args: cli.Args("NAME"),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			spec.Configs, err = cli.Assignments(assignments)
			return errors.Join(err, cli.Positive(cmd, "partitions", "replicas"))
		},
	}
	f := cmd.Flags()
	f.SetNormalizeFunc(kafkaSpelling)
	f.Int32VarP(&spec.Partitions, "partitions", "p", 0, "the `NUMBER` of partitions (default: the broker's num.partitions)")
	f.Int16VarP(&spec.Replicas, "replicas", "r", 0, "the `NUMBER` of copies, also spelt --replication-factor (default: the broker's)")
	f.StringArrayVar(&assignments, "set", nil, "a topic setting, as `KEY=VALUE`, also spelt --config; may be repeated")
	mayExist := f.Bool("if-not-exists", false, "succeed if the topic is there already, and leave it as it is")
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		spec.Name = args[0]
		err := s.Admin.CreateTopic(ctx, spec)
		existed := errors.Is(err, kerr.TopicAlreadyExists)
		if existed && !*mayExist {
			return fmt.Errorf("topic %s already exists; --if-not-exists allows that", spec.Name)
		} else if err != nil && !existed {
			return err
		}
		topic, err := s.Admin.Topic(ctx, spec.Name)
		if err != nil {
			return fmt.Errorf("topic %s exists now, but: %w", spec.Name, err)
		}
		c := created{topic.Name, len(topic.Partitions), len(topic.Partitions[0].Replicas), !existed}
		return s.Print(c, func(page *display.Page) {
			format := "Created topic %s with %s and %s of each."
			if existed {
				format = "Topic %s already exists, with %s and %s of each."
			}
			page.Linef(format, c.Topic, display.Plural(c.Partitions, "partition"), display.Plural(c.Replicas, "replica"))
		})
	}))
}

type altered struct {
	Topic      string `json:"topic"`
	Partitions int32  `json:"partitions"`
	cli.SettingsChange
}

func alterCommand(p cli.Process) *cobra.Command {
	var a altered
	var assignments []string
	cmd := &cobra.Command{
		Use:   "alter NAME",
		Short: "Change a topic's settings, or add partitions",
		Example: `  troupe topic alter orders --set retention.ms=86400000 --reset segment.bytes
  troupe topic alter orders --partitions 12`,
		Args: cli.Args("NAME"), ValidArgsFunction: p.Complete(cli.TopicNames),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			a.Set, err = cli.Assignments(assignments)
			if err == nil && a.Empty() && !cmd.Flags().Changed("partitions") {
				return errors.New("say what to change, with --set, --reset or --partitions")
			}
			return errors.Join(err, cli.Positive(cmd, "partitions"))
		},
	}
	f := cmd.Flags()
	f.SetNormalizeFunc(kafkaSpelling)
	f.StringArrayVar(&assignments, "set", nil, "a topic setting, as `KEY=VALUE`; may be repeated")
	f.StringSliceVar(&a.Reset, "reset", []string{}, "a `KEY` to return to the broker's default; may be repeated")
	f.Int32VarP(&a.Partitions, "partitions", "p", 0, "the new `NUMBER` of partitions, which can only rise")
	yes := cli.YesFlag(cmd)
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		a.Topic = args[0]
		return a.run(ctx, s, *yes)
	}))
}

func (a *altered) run(ctx context.Context, s *cli.Session, yes bool) error {
	topic, err := s.Topic(ctx, a.Topic)
	if err != nil {
		return err
	}
	had, asked := int32(len(topic.Partitions)), a.Partitions != 0
	if asked && a.Partitions < had {
		return fmt.Errorf("topic %s has %d partitions, and partitions cannot be removed", a.Topic, had)
	}
	a.Partitions = max(a.Partitions, had)
	if a.Partitions > had {
		err := s.Confirm(ctx, yes, "Grow %s from %d to %d partitions? Most keys will map to another partition, and it cannot be undone.", a.Topic, had, a.Partitions)
		if err != nil {
			return err
		}
	}
	if err := a.Confirm(ctx, s, yes, "topic "+a.Topic); err != nil {
		return err
	}
	// Settings go first: they are the likelier to be refused, and can be changed back.
	if !a.Empty() {
		if err := s.Admin.AlterConfigs(ctx, client.TopicResource(a.Topic), a.Set, a.Reset...); err != nil {
			return err
		}
	}
	if a.Partitions > had {
		if err := s.Admin.GrowTopic(ctx, a.Topic, a.Partitions); err != nil && !a.Empty() {
			return fmt.Errorf("the settings were changed, but: %w", err)
		} else if err != nil {
			return err
		}
	}
	return s.Print(a, func(page *display.Page) {
		a.Draw(page, "topic "+a.Topic)
		if asked {
			page.Linef("Topic %s has %s.", a.Topic, display.Plural(a.Partitions, "partition"))
		}
	})
}

// countTimeout bounds the counting of a topic's records, which must not hold up its deletion.
const countTimeout = 3 * time.Second

func deleteCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete NAME...",
		Aliases: []string{"rm"},
		Short:   "Delete topics and their records",
		Example: "  troupe topic delete orders\n  troupe topic delete trial-1 trial-2 --yes --if-exists",
		Args:    cli.Args("NAME..."), ValidArgsFunction: p.Complete(cli.TopicNames),
	}
	mayLack := cmd.Flags().Bool("if-exists", false, "skip a topic that is not there")
	yes := cli.YesFlag(cmd)
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		return s.DeleteEach(ctx, "topic", args, *yes, func(name string) (string, error) {
			topic, err := s.Topic(ctx, name)
			switch {
			case errors.Is(err, kerr.UnknownTopicOrPartition) && *mayLack:
				return "", nil
			case err != nil:
				return "", err
			case topic.Internal:
				return "", fmt.Errorf("topic %s holds the cluster's own state, and this command does not delete it", name)
			}
			return name + " (" + contents(ctx, s, topic) + ")", nil
		}, s.Admin.DeleteTopic)
	}))
}

func contents(ctx context.Context, s *cli.Session, topic client.Topic) string {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	text := display.Plural(len(topic.Partitions), "partition")
	if extents, err := s.Admin.Extents(ctx, topic.Name); err == nil {
		if records := summarize(topic, extents, nil).Records; records != nil {
			text += ", " + display.Plural(*records, "record")
		}
	}
	return text
}
