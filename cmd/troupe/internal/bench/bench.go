// Package bench is "troupe bench".
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
)

const (
	maxRecordBytes = 1_000_000
	maxRoundTrips  = 10_000_000
	// leftoverRetention empties the topic of a run that was killed before it could delete it.
	leftoverRetention = "21600000"
)

type options struct {
	records, roundTrips int64
	sizeText            string
	size                int64
	topic               client.TopicSpec
	producer            client.ProducerConfig[[]byte, []byte]
}

type result struct {
	Records     int64      `json:"records"`
	RecordBytes int64      `json:"record_bytes"`
	Partitions  int        `json:"partitions"`
	Replicas    int        `json:"replicas"`
	Acks        string     `json:"acks"`
	Compression string     `json:"compression"`
	Write       throughput `json:"write"`
	Read        throughput `json:"read"`
	RoundTrip   latency    `json:"round_trip"`
}

func Command(p cli.Process) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a cluster's throughput and latency from here",
		Long: `Measure a cluster's throughput and latency, as one client on this machine sees them.

It makes a topic of its own, writes the records as fast as they are taken, reads them all
back, times single records from send to receipt, and deletes the topic. The values are
random letters and digits. This is real load: other clients will feel it.`,
		Example: "  troupe bench\n  troupe bench --records 5000000 --size 100 --partitions 12 --replicas 3",
		Args:    cli.Args(),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.size, err = cli.ParseBytes(o.sizeText)
			if err == nil && (o.size < 1 || o.size > maxRecordBytes) {
				err = errors.New("--size must be from 1 byte to 1MB")
			}
			if o.roundTrips > maxRoundTrips {
				err = fmt.Errorf("--round-trips can be at most %d", maxRoundTrips)
			}
			return cmp.Or(err, cli.Positive(cmd, "records", "round-trips", "partitions", "replicas"))
		},
	}
	f := cmd.Flags()
	f.Int64VarP(&o.records, "records", "n", 500_000, "the `NUMBER` of records to write and read")
	f.StringVarP(&o.sizeText, "size", "s", "1kB", "the `SIZE` of each value")
	f.Int64Var(&o.roundTrips, "round-trips", 1000, "the `NUMBER` of single records to time")
	f.Int32VarP(&o.topic.Partitions, "partitions", "p", 6, "the topic's `NUMBER` of partitions")
	f.Int16VarP(&o.topic.Replicas, "replicas", "r", 0, "its `NUMBER` of copies (default: the broker's)")
	records.ProducerFlags(cmd, &o.producer)
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		r := &result{Records: o.records, RecordBytes: o.size, Acks: f.Lookup("acks").Value.String(), Compression: f.Lookup("compression").Value.String()}
		if err := o.run(ctx, s, r); err != nil {
			return err
		}
		return s.Print(r, r.draw)
	})
}

func (o *options) run(ctx context.Context, s *cli.Session, r *result) (err error) {
	o.topic.Name = "troupe-bench-" + strings.ToLower(rand.Text()[:8])
	o.topic.Configs = map[string]string{"cleanup.policy": "delete", "retention.ms": leftoverRetention, "retention.bytes": "-1"}
	if err := s.Admin.CreateTopic(ctx, o.topic); err != nil {
		return err
	}
	defer func() {
		if failed := s.Admin.DeleteTopic(context.WithoutCancel(ctx), o.topic.Name); failed != nil {
			s.Warnf("the topic %s is left behind: %v", o.topic.Name, failed)
		}
	}()
	topic, err := s.Admin.Topic(ctx, o.topic.Name)
	if err != nil {
		return err
	}
	r.Partitions, r.Replicas = len(topic.Partitions), len(topic.Partitions[0].Replicas)
	o.producer.DeliveryTimeout = s.Timeout
	l := &load{session: s, topic: topic.Name, values: newValues(int(o.size))}
	if l.producer, err = client.NewProducer(s.Client, o.producer); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, l.producer.Close(ctx)) }()
	if l.reader, err = client.NewReader(s.Client, client.ReaderConfig[client.None, []byte]{}); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, l.reader.Close(ctx)) }()
	// Elections are no part of the measurement.
	if _, err := s.Admin.EndOffsets(ctx, topic.Name); err != nil {
		return err
	}
	if r.Write, err = l.write(ctx, o.records); err != nil {
		return fmt.Errorf("writing: %w", err)
	}
	if r.Read, err = l.read(ctx, o.records); err != nil {
		return fmt.Errorf("reading: %w", err)
	}
	if r.RoundTrip, err = l.roundTrips(ctx, o.roundTrips); err != nil {
		return fmt.Errorf("timing single records: %w", err)
	}
	return nil
}

func (r *result) draw(page *display.Page) {
	page.Linef("%s of %v, in %s with %s of each; acks %s, compression %s.", display.Plural(r.Records, "record"), display.Bytes(r.RecordBytes),
		display.Plural(r.Partitions, "partition"), display.Plural(r.Replicas, "replica"), r.Acks, r.Compression)
	page.Gap()
	in := func(unit time.Duration, n float64) time.Duration { return time.Duration(n * float64(unit)) }
	table := page.Table("THROUGHPUT", "RECORDS/S", "BYTES/S", "TIME")
	table.Row("write", r.Write.Records, r.Write.Bytes, in(time.Second, r.Write.Seconds))
	table.Row("read", r.Read.Records, r.Read.Bytes, in(time.Second, r.Read.Seconds))
	page.Gap()
	l := r.RoundTrip
	page.Table("LATENCY", "RECORDS", "MEDIAN", "P99", "WORST").
		Row("send to receipt", display.Count(l.Records), in(time.Millisecond, l.Median), in(time.Millisecond, l.P99), in(time.Millisecond, l.Worst))
}
