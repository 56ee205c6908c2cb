// Troupe is a Kafka-compatible event log in one binary. Run "troupe help" for its commands.
package main

import (
	"os"
	"runtime"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/command"
)

// leastProcessors leaves one for requests while a compaction has another and a third
// sits in fsync, from which Go takes it back only after some milliseconds.
const leastProcessors = 3

func main() {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < leastProcessors {
		runtime.GOMAXPROCS(leastProcessors)
	}
	if os.Getenv("GOGC") == "" {
		limitGarbage(100)
	}
	os.Exit(command.Run(cli.ThisProcess()))
}
