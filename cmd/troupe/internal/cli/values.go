package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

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
