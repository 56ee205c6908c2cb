package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// Session is one run of a command. Results go to standard output, and all else to
// standard error.
type Session struct {
	Process
	// JSON is whether --json was given.
	JSON  bool
	flags *pflag.FlagSet

	// The rest is set for a [Process.Remote] command.
	Client *client.Client
	Admin  *client.Admin
	// Cluster is as it was when the command began.
	Cluster client.ClusterInfo
	// Timeout is --timeout, which already bounds each call of Admin.
	Timeout time.Duration
}

// Action is a command's work. Its context has no deadline, and ends at a signal.
type Action func(ctx context.Context, s *Session, args []string) error

// Local makes cmd run an action that needs no cluster, and gives it --json unless it has its own.
func (p Process) Local(cmd *cobra.Command, action Action) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	if flags.Lookup("json") == nil {
		flags.Bool("json", false, "print JSON")
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.DefValue == "[]" && f.Value.Type() == "int32Slice" {
			f.DefValue = "" // Help would offer it as a default.
		}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		asJSON := flags.Lookup("json").Value.String() == "true"
		err := action(cmd.Context(), &Session{Process: p, JSON: asJSON, flags: flags}, args)
		if cmd.Context().Err() != nil && errors.Is(err, context.Canceled) {
			return errors.New("interrupted")
		}
		return err
	}
	return cmd
}

// Remote is [Process.Local] for an action on a cluster. It adds the connection's flags
// after cmd's own, and runs the action once a broker has answered.
func (p Process) Remote(cmd *cobra.Command, action Action) *cobra.Command {
	p.Local(cmd, func(ctx context.Context, s *Session, args []string) error {
		return s.withConnection(ctx, func(ctx context.Context) error { return action(ctx, s, args) })
	})
	addConnectionFlags(cmd.Flags())
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

// Print prints a result: value with --json, and otherwise what draw puts on a page.
func (s *Session) Print(value any, draw func(*display.Page)) error {
	if !s.JSON {
		page := display.Page{Colour: s.Terminal.Out && s.escapes() && s.Getenv("NO_COLOR") == ""}
		draw(&page)
		_, err := io.WriteString(s.Stdout, page.String())
		return err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := s.Stdout.Write(display.SafeJSON(text.Bytes()))
	return err
}

// Notef tells the person something that is not a result.
func (s *Session) Notef(format string, args ...any) {
	fmt.Fprintln(s.Stderr, oneLine(fmt.Sprintf(format, args...)))
}

// Warnf is [Session.Notef] for a problem that does not stop the command.
func (s *Session) Warnf(format string, args ...any) { s.Notef("troupe: warning: "+format, args...) }

// Progress gives a progress bar, which draws only on a terminal.
func (s *Session) Progress(label string, unit display.Unit) *display.Progress {
	if !s.Terminal.Err || !s.escapes() {
		return nil
	}
	return display.NewProgress(s.Stderr, cmp.Or(s.Terminal.Width, 80), label, unit)
}

// YesFlag gives a destructive command its --yes.
func YesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("yes", "y", false, "do not ask first")
}

// Confirm asks before something that cannot be undone, and gives an error unless the
// answer is yes. A script is not asked: it has no terminal, and has said what it wants.
func (s *Session) Confirm(ctx context.Context, yes bool, format string, args ...any) error {
	if yes || !s.Terminal.In {
		return nil
	}
	fmt.Fprintf(s.Stderr, "%s [y/N] ", oneLine(fmt.Sprintf(format, args...)))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.Stdin).ReadString('\n') // No answer is a no.
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(s.Stderr)
	}
	return errors.New("not confirmed, so nothing was changed")
}

// DeleteEach deletes things of a kind by name, and prints those that it deleted. Nothing is
// deleted until check has accepted every name, and the person has agreed. check describes
// what would be lost, or gives "" for a name to skip.
func (s *Session) DeleteEach(ctx context.Context, kind string, names []string, yes bool,
	check func(name string) (string, error), remove func(ctx context.Context, name string) error,
) error {
	var chosen, losses []string
	for _, name := range names {
		loss, err := check(name)
		if err != nil {
			return err
		}
		if loss != "" && !slices.Contains(chosen, name) {
			chosen, losses = append(chosen, name), append(losses, loss)
		}
	}
	if err := s.Confirm(ctx, yes || chosen == nil, "Delete %s %s?", kind, strings.Join(losses, " and ")); err != nil {
		return err
	}
	deleted := []string{}
	var err error
	for _, name := range chosen {
		if err = remove(ctx, name); err != nil {
			break
		}
		deleted = append(deleted, name)
	}
	return errors.Join(err, s.Print(map[string][]string{"deleted": deleted}, func(page *display.Page) {
		for _, name := range deleted {
			page.Linef("Deleted %s %s.", kind, name)
		}
	}))
}
