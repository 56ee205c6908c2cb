package settings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// parser turns a key's text into the value of the field that it is bound to.
type parser struct {
	kind kmsg.ConfigType
	// valid describes the values that are accepted. It is a function because the table is
	// rebuilt for each topic that has overrides, which should not cost any formatting.
	valid func() string
	// set stores the value, or reports false and stores nothing.
	set func(value string) bool
}

// storeIf is the usual end of a set function.
func storeIf[T any](valid bool, field *T, value T) bool {
	if valid {
		*field = value
	}
	return valid
}

func described(words string) func() string { return func() string { return words } }

type number interface{ int16 | int32 | int64 }

func limits[T number]() (kind kmsg.ConfigType, most int64) {
	switch any(T(0)).(type) {
	case int16:
		return kmsg.ConfigTypeShort, math.MaxInt16
	case int32:
		return kmsg.ConfigTypeInt, math.MaxInt32
	default:
		return kmsg.ConfigTypeLong, math.MaxInt64
	}
}

func integer[T number](field *T, least int64) parser {
	kind, most := limits[T]()
	valid := func() string {
		switch {
		case least == math.MinInt64:
			return "a whole number"
		case most == math.MaxInt64:
			return fmt.Sprintf("%d or more", least)
		default:
			return fmt.Sprintf("from %d to %d", least, most)
		}
	}
	return parser{kind, valid, func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		return storeIf(err == nil && n >= least && n <= most, field, T(n))
	}}
}

// positiveOrMinusOne is for a number whose -1 has a special meaning.
func positiveOrMinusOne[T number](field *T) parser {
	var n T
	f, positive := integer(&n, -1), integer(&n, 1)
	return parser{f.kind, func() string { return "-1, or " + positive.valid() }, func(value string) bool {
		return f.set(value) && storeIf(n != 0, field, n)
	}}
}

// duration reads a count of units that fits in T. A negative count, where allowed, is [Forever].
func duration[T number](field *time.Duration, unit time.Duration, least int64) parser {
	var n T
	f := integer(&n, least)
	return parser{f.kind, f.valid, func(value string) bool {
		if !f.set(value) {
			return false
		}
		*field = Forever
		if n >= 0 && int64(n) < int64(Forever/unit) {
			*field = time.Duration(n) * unit
		}
		return true
	}}
}

func ratio(field *float64) parser {
	return parser{kmsg.ConfigTypeDouble, described("from 0 to 1"), func(value string) bool {
		x, err := strconv.ParseFloat(value, 64)
		return storeIf(err == nil && x >= 0 && x <= 1, field, x)
	}}
}

// toggle is for a key with two values, of which the first means true.
func toggle(field *bool, on, off, valid string) parser {
	return parser{kmsg.ConfigTypeString, described(valid), func(value string) bool { return storeIf(value == on || value == off, field, value == on) }}
}

func boolean(field *bool) parser {
	f := anyCase(toggle(field, "true", "false", "true or false"))
	f.kind = kmsg.ConfigTypeBoolean
	return f
}

func anyCase(f parser) parser {
	return parser{f.kind, f.valid, func(value string) bool { return f.set(strings.ToLower(value)) }}
}

func text(field *string) parser {
	return parser{kmsg.ConfigTypeString, described("any text"), func(value string) bool { return storeIf(true, field, value) }}
}

func choice(field *string, options ...string) parser {
	valid := func() string { return "one of " + strings.TrimPrefix(strings.Join(options, ", "), ", ") } // An empty option comes first.
	return parser{kmsg.ConfigTypeString, valid, func(value string) bool { return storeIf(slices.Contains(options, value), field, value) }}
}

// SplitList gives the items of a list value.
func SplitList(value string) []string {
	if strings.TrimSpace(value) == "" {
		return nil
	}
	items := strings.Split(value, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

func listOf(valid string, set func(items []string) bool) parser {
	return parser{kmsg.ConfigTypeList, described(valid), func(value string) bool { return set(SplitList(value)) }}
}

// eachOf is for a list whose items are parsed one by one.
func eachOf[T any](field *[]T, valid string, parse func(item string) (T, bool)) parser {
	return listOf(valid, func(items []string) bool {
		var values []T
		for _, item := range items {
			value, ok := parse(item)
			if !ok {
				return false
			}
			values = append(values, value)
		}
		return storeIf(true, field, values)
	})
}

func list(field *[]string) parser {
	return listOf("a list", func(items []string) bool { return storeIf(true, field, items) })
}

func within(items []string, options ...string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(options, item) })
}

// someOf is for a list of one or more of the options. note is added to its description.
func someOf(field *[]string, note string, options ...string) parser {
	return listOf("a list of "+strings.Join(options, ", ")+note, func(items []string) bool {
		return storeIf(len(items) > 0 && within(items, options...), field, items)
	})
}

func cleanupPolicy(t *Topic) parser {
	return listOf("a list of delete, compact", func(items []string) bool {
		if !within(items, "delete", "compact") {
			return false
		}
		t.Delete, t.Compact = slices.Contains(items, "delete"), slices.Contains(items, "compact")
		return true
	})
}

func folder(field *string) parser {
	return listOf("one folder", func(items []string) bool { return storeIf(len(items) == 1, field, cmp.Or(items...)) })
}
