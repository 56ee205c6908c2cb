package command

import (
	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/access"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/bench"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/export"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/group"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/offline"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/placement"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/status"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/topic"
)

// commands lists every command, in the order in which help shows them.
func commands(p cli.Process) []*cobra.Command {
	return []*cobra.Command{
		serveCommand(p),
		devCommand(p),
		topic.Command(p),
		records.ProduceCommand(p),
		records.ConsumeCommand(p),
		group.Command(p),
		cli.Group("cluster", "Operate a cluster",
			status.Command(p),
			status.ConfigCommand(p),
			placement.Balance(p),
			placement.Decommission(p),
			placement.Move(p),
			placement.Elect(p),
			restoreCommand(p),
		),
		export.Command(p),
		access.UserCommand(p),
		access.ACLCommand(p),
		access.QuotaCommand(p),
		bench.Command(p),
		offline.Command(p),
		versionCommand(p),
	}
}
