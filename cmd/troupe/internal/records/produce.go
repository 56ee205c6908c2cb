// Package records is "troupe produce" and "troupe consume".
package records

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

type produceOptions struct {
	// template has what the flags give to every record.
	template            record
	key, separator      string
	keyField            string
	headers             []string
	partition           int32
	asJSON, repartition bool
	raw, whole          bool
	framing             framing
	config              client.ProducerConfig[[]byte, []byte]
}

// ProducerFlags adds the flags that say how records are written.
func ProducerFlags(cmd *cobra.Command, config *client.ProducerConfig[[]byte, []byte]) {
	cli.ChoiceFlag(cmd, &config.Acks, "acks", "all", "who must have a record before it counts: all, 1 (the leader) or 0",
		map[string]client.Acks{"all": client.AcksAll, "1": client.AcksLeader, "0": client.AcksNone})
	cli.ChoiceFlag(cmd, &config.Compression, "compression", "none", "none, gzip, snappy, lz4 or zstd",
		map[string]client.Compression{"none": client.NoCompression, "gzip": client.Gzip, "snappy": client.Snappy, "lz4": client.LZ4, "zstd": client.Zstd})
}

func ProduceCommand(p cli.Process) *cobra.Command {
	var o produceOptions
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write a record for each line of standard input",
		Long: `Write a record for each line of standard input.

Line endings, byte-order marks and blank lines at the end are dropped, and UTF-16 with a
mark becomes UTF-8. Any other input must be valid UTF-8. --raw takes any bytes, changes
nothing, and only splits at line feeds.

With --json each line describes a record, as 'troupe consume --json' prints it:

  {"key":"a-17","value":{"total":5},"headers":{"source":"till"},"timestamp":1772375400000}

Only "value" is needed. A string gives its text, null gives null, and anything else its
JSON. For other bytes, add "value_encoding":"base64" or "key_encoding":"base64".

It stops at the first line that fails, and exits with 0 only if every line was written.`,
		Example: `  echo hello | troupe produce greetings
  troupe produce prices --key-separator = --header source=import < prices.txt
  troupe produce orders --key-field id < orders.jsonl
  troupe consume orders --from-beginning --until-end --json | troupe produce copy --json --repartition`,
		Args: cli.Args("TOPIC"), ValidArgsFunction: p.Complete(cli.TopicNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return o.check(cmd) },
	}
	f := cmd.Flags()
	f.StringVarP(&o.key, "key", "k", "", "the `KEY` of every record")
	f.StringVarP(&o.separator, "key-separator", "K", "", "what comes before the first `TEXT` on a line is its key; \\t is a tab")
	f.StringVar(&o.keyField, "key-field", "", "each line is a JSON object, and its key is this `FIELD`")
	f.StringArrayVarP(&o.headers, "header", "H", nil, "a header for every record, as `NAME=VALUE`; may be repeated")
	f.Int32VarP(&o.partition, "partition", "p", 0, "write to this `PARTITION`, whatever the key")
	f.BoolVar(&o.asJSON, "json", false, "each line describes a record in JSON")
	f.BoolVar(&o.repartition, "repartition", false, `with --json, place records by their keys, whatever their "partition"`)
	f.BoolVar(&o.raw, "raw", false, "send the bytes between line feeds as they are")
	f.BoolVar(&o.whole, "whole", false, "send all the input, as it is, as one record")
	ProducerFlags(cmd, &o.config)
	return cli.Named("topic", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		o.template.Topic = args[0]
		return o.run(ctx, s)
	}))
}

func unescapeTab(separator string) string { return strings.ReplaceAll(separator, `\t`, "\t") }

func (o *produceOptions) check(cmd *cobra.Command) error {
	changed := cmd.Flags().Changed
	if changed("key") {
		o.template.Key = append([]byte{}, o.key...)
	}
	if changed("partition") {
		o.template.Partition = &o.partition
	}
	for _, header := range o.headers {
		name, value, found := strings.Cut(header, "=")
		if !found {
			return fmt.Errorf("the header %q is not of the form NAME=VALUE", header)
		}
		o.template.Headers = append(o.template.Headers, client.Header{Key: name, Value: append([]byte{}, value...)})
	}
	o.template.Headers, o.separator = slices.Clip(o.template.Headers), unescapeTab(o.separator)
	if changed("key-separator") && o.separator == "" || changed("key-field") && o.keyField == "" {
		return errors.New("--key-separator and --key-field cannot be empty")
	}
	return cmp.Or(cli.AtMostOne(cmd, "key", "key-separator", "key-field"), cli.AtMostOne(cmd, "json", "key-separator", "key-field"),
		cli.AtMostOne(cmd, "json", "raw", "whole"), cli.AtMostOne(cmd, "partition", "repartition"))
}

// parse gives a line's record, or false for a line that holds none.
func (o *produceOptions) parse(line []byte) (r record, ok bool, err error) {
	r = o.template
	structured := o.asJSON || o.keyField != "" || o.separator != ""
	if structured && o.framing.isText() && len(bytes.TrimSpace(line)) == 0 {
		return r, false, nil
	}
	r.Value = line
	switch {
	case o.asJSON:
		err = parseJSON(line, &r)
		if o.repartition {
			r.Partition = nil
		}
	case o.keyField != "":
		r.Key, err = keyField(line, o.keyField)
	case o.separator != "":
		var found bool
		if r.Key, r.Value, found = bytes.Cut(line, []byte(o.separator)); !found {
			err = fmt.Errorf("it has no %q to end its key", o.separator)
		}
	}
	return r, true, err
}

func (o *produceOptions) run(ctx context.Context, s *cli.Session) error {
	topic := o.template.Topic
	known, err := cli.TopicNames(ctx, s.Admin)
	if err != nil {
		return err
	}
	o.config.CreateTopics, o.config.DeliveryTimeout = true, s.Timeout
	o.config.MaxRecordBytes, o.config.BufferBytes = maxLine, maxLine+1<<20
	producer, err := client.NewProducer(s.Client, o.config)
	if err != nil {
		return err
	}
	switch {
	case o.whole:
		o.framing = asWhole
	case o.raw:
		o.framing = asRaw
	case s.Terminal.In:
		o.framing = asTyped
	}
	if s.Terminal.In {
		s.Notef("Each line that you type is sent to %s. End with Ctrl-D.", topic)
	}
	d := &delivery{producer: producer, topic: topic, failed: make(chan struct{})}
	err = d.run(ctx, s, func(ctx context.Context) error {
		return eachLine(s.Stdin, o.framing, func(number int, line []byte) error {
			r, ok, err := o.parse(line)
			if err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
			if !ok {
				return nil
			}
			return d.send(ctx, number, r)
		})
	})
	if err != nil {
		return err
	}
	s.Notef("%s", d.summary(o.config.Acks, !slices.Contains(known, topic)))
	return nil
}
