package cli

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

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

// TimeFlag is the value of a flag that takes a time, or how long ago that was.
type TimeFlag struct{ time.Time }

func (m *TimeFlag) Type() string { return "TIME" }

func (m *TimeFlag) String() string {
	if m.IsZero() {
		return ""
	}
	return m.Format(time.RFC3339)
}

// Set implements pflag.Value. A time with no zone is local.
func (m *TimeFlag) Set(text string) error {
	if days, found := strings.CutSuffix(text, "d"); found {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			m.Time = time.Now().AddDate(0, 0, -int(n))
			return nil
		}
	}
	// A bare 0 parses as an age, and may as well mean the start of time.
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 && text != "0" {
		m.Time = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			m.Time = t
			return nil
		}
	}
	return errors.New("it must be an age such as 90s, 2h or 7d, or a time such as 2026-03-01 or 2026-03-01T14:30:00Z")
}

type choice[T any] struct {
	into    *T
	name    string
	options map[string]T
}

func (c *choice[T]) Type() string   { return "NAME" }
func (c *choice[T]) String() string { return c.name }

func (c *choice[T]) Set(name string) error {
	value, known := c.options[strings.ToLower(name)]
	if !known {
		return fmt.Errorf("it must be one of %s", strings.Join(slices.Sorted(maps.Keys(c.options)), ", "))
	}
	*c.into, c.name = value, name
	return nil
}

// ChoiceFlag adds a flag that takes the name of one of the options.
func ChoiceFlag[T any](cmd *cobra.Command, into *T, flag, fallback, usage string, options map[string]T) {
	*into = options[fallback]
	cmd.Flags().Var(&choice[T]{into, fallback, options}, flag, usage)
	CompleteFlag(cmd, flag, cobra.FixedCompletions(slices.Sorted(maps.Keys(options)), cobra.ShellCompDirectiveNoFileComp))
}

// CompleteFlag says how to complete a flag that cmd has.
func CompleteFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err)
	}
}

// AtMostOne refuses a command line with two of these flags.
func AtMostOne(cmd *cobra.Command, flags ...string) error {
	given := slices.DeleteFunc(slices.Clone(flags), func(name string) bool { return !cmd.Flags().Changed(name) })
	if len(given) > 1 {
		return Usagef("--%s and --%s cannot be used together", given[0], given[1])
	}
	return nil
}

// Positive refuses a command line that sets one of these numeric flags to 0 or less.
func Positive(cmd *cobra.Command, flags ...string) error {
	for _, name := range flags {
		if f := cmd.Flags().Lookup(name); f.Changed && (f.Value.String() == "0" || strings.HasPrefix(f.Value.String(), "-")) {
			return Usagef("--%s must be at least 1", name)
		}
	}
	return nil
}
