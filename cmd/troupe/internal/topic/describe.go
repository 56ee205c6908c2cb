package topic

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

type description struct {
	summary
	ID         string        `json:"id"`
	Partitions []partition   `json:"partitions"`
	Settings   []cli.Setting `json:"settings"`
}

type partition struct {
	Partition   int32          `json:"partition"`
	Leader      *int32         `json:"leader"`
	LeaderEpoch int32          `json:"leader_epoch"`
	Start       *int64         `json:"start_offset"`
	Stable      *int64         `json:"stable_offset"`
	End         *int64         `json:"end_offset"`
	Size        *display.Bytes `json:"bytes"`
	Replicas    []replica      `json:"replicas"`
}

type replica struct {
	Broker int32 `json:"broker"`
	Live   bool  `json:"live"`
	InSync bool  `json:"in_sync"`
	// Lag is how many records the leader has that this replica lacks.
	Lag  *int64         `json:"lag"`
	Size *display.Bytes `json:"bytes"`
}

func describeCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe NAME",
		Short: "Show a topic's partitions, replicas, offsets and settings",
		Long: `Show a topic's partitions, replicas, offsets and settings.

START is the first offset that is kept, and END the one after the last that can be read.
LAG is the number of records by which each replica is behind its leader, in the order
of REPLICAS. SIZE is that of the leader's copy.`,
		Example: "  troupe topic describe orders\n  troupe topic describe orders --all --json",
		Args:    cli.Args("NAME"), ValidArgsFunction: p.Complete(cli.TopicNames),
	}
	all := cmd.Flags().BoolP("all", "a", false, "show every setting, not only those that were set on the topic")
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		d, err := describe(ctx, s, args[0])
		if err != nil {
			return err
		}
		d.Settings = slices.DeleteFunc(d.Settings, func(setting cli.Setting) bool { return !*all && setting.Source != "topic" })
		return s.Print(d, d.draw)
	}))
}

func describe(ctx context.Context, s *cli.Session, name string) (*description, error) {
	topic, err := s.Topic(ctx, name)
	if err != nil {
		return nil, err
	}
	extents, err := s.Admin.Extents(ctx, name)
	if err != nil {
		return nil, err
	}
	ends, err := s.Admin.ReplicaEnds(ctx, name)
	if err != nil {
		return nil, err
	}
	dirs, err := s.Admin.LogDirs(ctx, name)
	if err != nil {
		return nil, err
	}
	sizes := sizesOf(dirs)
	d := &description{summary: summarize(topic, extents, sizes), ID: base64.RawURLEncoding.EncodeToString(topic.ID[:])}
	d.Settings, err = s.Settings(ctx, client.TopicResource(name))
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		s.Warnf("%v", err)
	} else if err != nil {
		return nil, err
	}
	for _, info := range topic.Partitions {
		tp := client.TopicPartition{Topic: name, Partition: info.Partition}
		p := partition{Partition: info.Partition, Leader: cli.Known(info.Leader), LeaderEpoch: info.LeaderEpoch, Size: sizes.of(tp, info.Leader)}
		if extent, known := extents[tp]; known {
			p.Start, p.Stable, p.End = &extent.Start, &extent.Stable, &extent.End
		}
		leaderEnd, led := ends[tp][info.Leader]
		for _, id := range info.Replicas {
			r := replica{Broker: id, Live: sizes[id] != nil, InSync: slices.Contains(info.ISR, id), Size: sizes.of(tp, id)}
			if end, known := ends[tp][id]; known && led {
				r.Lag = new(max(leaderEnd-end, 0))
			}
			p.Replicas = append(p.Replicas, r)
		}
		d.Partitions = append(d.Partitions, p)
	}
	return d, nil
}

func (d *description) draw(page *display.Page) {
	page.Field("Topic", d.Name)
	page.Field("ID", d.ID)
	page.Field("Partitions", fmt.Sprintf("%v, with %s of each", display.Count(len(d.Partitions)), display.Plural(d.Replicas, "replica")))
	page.Field("Records", d.Records)
	page.Field("Size", d.Size)
	page.Field("Health", d.Summary())
	page.Gap()
	table := page.Table("PARTITION", "LEADER", "REPLICAS", "IN SYNC", "OUT OF SYNC", "LAG", "START", "END", "SIZE")
	for _, p := range d.Partitions {
		var all, inSync []int32
		var behind, lags []string
		for _, r := range p.Replicas {
			all, lags = append(all, r.Broker), append(lags, "?")
			if r.Lag != nil {
				lags[len(lags)-1] = fmt.Sprint(*r.Lag)
			}
			switch {
			case r.InSync && r.Live:
				inSync = append(inSync, r.Broker)
			case r.Live:
				behind = append(behind, fmt.Sprint(r.Broker))
			default:
				behind = append(behind, fmt.Sprintf("%d(down)", r.Broker))
			}
		}
		var leader any = p.Leader
		if p.Leader == nil {
			leader = display.Alert("none")
		}
		table.Row(p.Partition, leader, all, inSync, display.Alert(strings.Join(behind, ",")), lags, p.Start, p.End, p.Size)
	}
	if len(d.Settings) > 0 {
		page.Gap()
		cli.DrawSettings(page, d.Settings)
	}
}
