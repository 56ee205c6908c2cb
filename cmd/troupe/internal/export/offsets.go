package export

import (
	"cmp"
	"slices"
)

// span is the offsets from First to Last of one partition, both included.
type span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

func (s span) length() int64 { return max(s.Last-s.First+1, 0) }

// merged gives the same offsets as few spans, in order.
func merged(spans []span) (few []span) {
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return cmp.Compare(a.First, b.First) }) {
		switch last := len(few) - 1; {
		case s.length() == 0:
		case last >= 0 && s.First <= few[last].Last+1:
			few[last].Last = max(few[last].Last, s.Last)
		default:
			few = append(few, s)
		}
	}
	return few
}

// uncovered gives the offsets below end that are in none of the spans.
func uncovered(spans []span, end int64) (gaps []span) {
	var next int64
	for _, s := range append(merged(spans), span{end, end}) {
		if gap := (span{next, min(s.First, end) - 1}); gap.length() > 0 {
			gaps = append(gaps, gap)
		}
		next = max(next, s.Last+1)
	}
	return gaps
}
