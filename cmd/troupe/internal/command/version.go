package command

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

func versionCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cli.Args()}
	return p.Local(cmd, func(_ context.Context, s *cli.Session, _ []string) error {
		return s.Print(map[string]string{"version": version(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH}, func(page *display.Page) {
			page.Linef("troupe %s (%s, %s/%s)", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		})
	})
}

// version is the tag or commit that the Go tool stamped on the binary, if it did.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
