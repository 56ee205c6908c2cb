// Counter is a stream application that the tests compile against both the release and
// this checkout. It counts the records of each key, in all and by the minute.
//
// Usage: counter STATE-FOLDER BROKER...
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/disk"
)

func main() {
	if err := run(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(dir string, brokers []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	var t streams.Topology
	words := streams.From(&t, streams.Source[string, client.None]{Topic: "words"})
	streams.Count(words, "total").To("totals")
	streams.CountWindows(words, "minute", streams.TimeWindows{Size: time.Minute, Final: true}).To("minutes")

	c, err := client.New(client.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	app, err := streams.New(c, &t, streams.Config{Name: "counter", ExactlyOnce: true, EveryUpdate: true, Storage: disk.Storage(disk.Config{Dir: dir})})
	if err != nil {
		return err
	}
	err = app.Run(ctx)
	fmt.Printf("restored %d records\n", app.Stats().Restored)
	return errors.Join(err, c.Close(context.Background()))
}
