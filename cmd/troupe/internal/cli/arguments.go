package cli

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// Group gives a command that only holds others.
func Group(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		// A command that cannot run would answer a mistyped subcommand with help and success.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q; did you mean '%s %s'?", args[0], cmd.CommandPath(), near[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
	}
	// The flags after a mistyped subcommand are unknown too, and are not the mistake.
	cmd.SetFlagErrorFunc(func(failed *cobra.Command, err error) error {
		if args := failed.Flags().Args(); failed == cmd && len(args) > 0 {
			return cmd.Args(cmd, args)
		}
		return err
	})
	cmd.AddCommand(children...)
	return cmd
}

// Args checks a command's arguments against their names. "[NAME]" may be left out, and a
// last "NAME..." or "[NAME...]" may be repeated.
func Args(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if n := len(args); n < len(names) && !strings.HasPrefix(names[n], "[") {
			return fmt.Errorf("%s is missing", strings.TrimSuffix(names[n], "..."))
		}
		if len(args) > len(names) && (len(names) == 0 || !strings.Contains(names[len(names)-1], "...")) {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// Assignments reads the KEY=VALUE pairs of --set. Of two values for a key, the later counts.
func Assignments(pairs []string) (map[string]string, error) {
	values := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !found {
			// Only the first word is quoted, since what follows it may be a password.
			word := key[:strings.IndexAny(key+" ", ": \t")]
			return nil, fmt.Errorf("--set takes KEY=VALUE, and the one that starts with %q has no =", word)
		}
		if key == "" {
			return nil, errors.New("--set takes KEY=VALUE, and one has no key")
		}
		values[key] = value
	}
	return values, nil
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)

// ParseBytes reads a size such as 512, 10MB (powers of 1000) or 1.5GiB (powers of 1024).
func ParseBytes(text string) (int64, error) {
	parts := sizeForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size such as 512, 10MB or 1GiB", text)
	}
	size, err := strconv.ParseFloat(parts[1], 64)
	if parts[2] != "" {
		base := 1000.0
		if parts[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(strings.Index("kmgt", parts[2])+1))
	}
	if err != nil || size >= math.MaxInt64 {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return int64(math.Round(size)), nil
}
