package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

type configOptions struct {
	broker      int32
	one, all    bool
	assignments []string
	change      cli.SettingsChange
}

func ConfigCommand(p cli.Process) *cobra.Command {
	var o configOptions
	cmd := &cobra.Command{
		Use:   "config [WORD...]",
		Short: "Show the brokers' settings, or change them while they run",
		Long: `Show the brokers' settings, or change them while the brokers run.

It shows the settings that are not at their default, or all whose names contain a WORD.
Without --broker it shows them as the first live broker has them, and changes them for the
whole cluster. A change outlasts restarts. What is set for one broker overrides what is set
for the cluster, which overrides what the broker was started with.`,
		Example: `  troupe cluster config retention
  troupe cluster config --set log.retention.ms=259200000
  troupe cluster config --broker 2 --set log.level=debug
  troupe cluster config --broker 2 --reset log.level`,
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.change.Set, err = cli.Assignments(o.assignments); err != nil {
				return err
			}
			if i := slices.IndexFunc(args, func(word string) bool { return strings.Contains(word, "=") }); i >= 0 {
				return fmt.Errorf("to change a setting, write --set %s", args[i])
			}
			o.one = cmd.Flags().Changed("broker")
			if len(args) > 0 && !o.change.Empty() {
				return fmt.Errorf("unexpected argument %q", args[0])
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringArrayVar(&o.assignments, "set", nil, "change a setting, as `KEY=VALUE`; may be repeated")
	f.StringSliceVar(&o.change.Reset, "reset", []string{}, "undo the change of a `KEY`; may be repeated")
	f.Int32Var(&o.broker, "broker", 0, "only the broker with this `ID`")
	f.BoolVarP(&o.all, "all", "a", false, "show the settings that are at their default too")
	yes := cli.YesFlag(cmd)
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, words []string) error {
		if o.change.Empty() {
			return o.show(ctx, s, words)
		}
		resource := client.ClusterResource()
		if o.one {
			resource = client.BrokerResource(o.broker)
		}
		if err := o.change.Confirm(ctx, s, *yes, resource.String()); err != nil {
			return err
		}
		if err := s.Admin.AlterConfigs(ctx, resource, o.change.Set, o.change.Reset...); err != nil {
			return err
		}
		return s.Print(o.change, func(page *display.Page) { o.change.Draw(page, resource.String()) })
	})
}

func (o *configOptions) show(ctx context.Context, s *cli.Session, words []string) error {
	if !o.one {
		if len(s.Cluster.Brokers) == 0 {
			return errors.New("the cluster has no live broker")
		}
		o.broker = s.Cluster.Brokers[0].ID
	}
	settings, err := s.Settings(ctx, client.BrokerResource(o.broker))
	if err != nil {
		return err
	}
	settings = slices.DeleteFunc(settings, func(setting cli.Setting) bool {
		if len(words) == 0 {
			return !o.all && setting.Source == "default"
		}
		return !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(setting.Name, word) })
	})
	if len(settings) == 0 && len(words) > 0 {
		return fmt.Errorf("no setting has %q in its name; --all lists them", strings.Join(words, `" or "`))
	}
	return s.Print(map[string]any{"broker": o.broker, "settings": settings}, func(page *display.Page) {
		page.Field("Broker", o.broker)
		page.Gap()
		cli.DrawSettings(page, settings)
	})
}
