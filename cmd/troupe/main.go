// Troupe is a Kafka-compatible event log in one binary. Run "troupe help" for its commands.
package main

import (
	"os"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/command"
)

func main() { os.Exit(command.Run(cli.ThisProcess())) }
