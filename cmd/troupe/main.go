// Troupe is a Kafka-compatible event log in one binary. Run "troupe help" for its commands.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/command"
)

func main() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	os.Exit(command.Run(command.Process{
		Args: os.Args[1:], Environ: os.Environ(), Stdout: os.Stdout, Stderr: os.Stderr, Signals: signals,
	}))
}
