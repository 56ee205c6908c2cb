package settings

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// form is how a key's text becomes a field's value.
type form struct {
	kind kmsg.ConfigType
	// valid says which values are accepted. It is lazy because most tables are built to resolve one topic.
	valid func() string
	// set stores the value, or reports false and stores nothing.
	set func(value string) bool
}

func (f form) parse(value string) error {
	if !f.set(strings.TrimSpace(value)) {
		return errors.New("it must be " + f.valid())
	}
	return nil
}

func says(words string) func() string { return func() string { return words } }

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

func integer[T number](field *T, least int64) form {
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
	return form{kind, valid, func(value string) bool {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return false
		}
		*field = T(n)
		return true
	}}
}

func replicationFactor(field *int16) form {
	var n int16
	f := integer(&n, AutoReplication)
	return form{f.kind, says("-1, or from 1 to 32767"), func(value string) bool {
		if !f.set(value) || n == 0 {
			return false
		}
		*field = n
		return true
	}}
}

// duration reads a count of units that fits in T. A negative count, where allowed, is [Forever].
func duration[T number](field *time.Duration, unit time.Duration, least int64) form {
	var n T
	f := integer(&n, least)
	return form{f.kind, f.valid, func(value string) bool {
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

func ratio(field *float64) form {
	return form{kmsg.ConfigTypeDouble, says("from 0 to 1"), func(value string) bool {
		x, err := strconv.ParseFloat(value, 64)
		if err != nil || math.IsNaN(x) || x < 0 || x > 1 {
			return false
		}
		*field = x
		return true
	}}
}

func boolean(field *bool) form {
	return anyCase(form{kmsg.ConfigTypeBoolean, says("true or false"), func(value string) bool {
		if value != "true" && value != "false" {
			return false
		}
		*field = value == "true"
		return true
	}})
}

func anyCase(f form) form {
	return form{f.kind, f.valid, func(value string) bool { return f.set(strings.ToLower(value)) }}
}

func text(field *string) form {
	return form{kmsg.ConfigTypeString, says("any text"), func(value string) bool {
		*field = value
		return true
	}}
}

func choice(field *string, options ...string) form {
	valid := func() string { return "one of " + strings.TrimPrefix(strings.Join(options, ", "), ", ") } // An empty option comes first.
	return form{kmsg.ConfigTypeString, valid, func(value string) bool {
		if !slices.Contains(options, value) {
			return false
		}
		*field = value
		return true
	}}
}

func timestampType(t *Topic) form {
	var name string
	f := choice(&name, "CreateTime", "LogAppendTime")
	return form{f.kind, f.valid, func(value string) bool {
		if !f.set(value) {
			return false
		}
		t.LogAppendTime = name == "LogAppendTime"
		return true
	}}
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

func listOf(valid string, set func(items []string) bool) form {
	return form{kmsg.ConfigTypeList, says(valid), func(value string) bool { return set(SplitList(value)) }}
}

func list(field *[]string) form {
	return listOf("a list", func(items []string) bool {
		*field = items
		return true
	})
}

func within(items []string, options ...string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(options, item) })
}

func cleanupPolicy(t *Topic) form {
	return listOf("a list of delete, compact", func(items []string) bool {
		if !within(items, "delete", "compact") {
			return false
		}
		t.Delete, t.Compact = slices.Contains(items, "delete"), slices.Contains(items, "compact")
		return true
	})
}

func assignors(field *[]string) form {
	return listOf("a list of uniform, range", func(items []string) bool {
		if len(items) == 0 || !within(items, "uniform", "range") {
			return false
		}
		*field = items
		return true
	})
}

func folder(field *string) form {
	return listOf("one folder", func(items []string) bool {
		if len(items) != 1 {
			return false
		}
		*field = items[0]
		return true
	})
}
