package command

import (
	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/access"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/export"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/placement"
)

// commands lists every command, in the order in which help shows them.
func commands(p Process) []*cobra.Command {
	return []*cobra.Command{
		serveCommand(p),
		devCommand(p),
		cli.Group("cluster", "Operate a cluster",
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
		versionCommand(),
	}
}
