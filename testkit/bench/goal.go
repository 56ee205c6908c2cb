package main

import "fmt"

// absolute stands for no family: the bound is in the metric's own unit.
const absolute = ""

// goal is a bound on Troupe's median, as a multiple of another family's.
type goal struct {
	Of     string  `json:"of,omitempty"`
	Bound  float64 `json:"bound"`
	AtMost bool    `json:"at_most"`
}

func atLeast(bound float64, of string) goal { return goal{Of: of, Bound: bound} }
func atMost(bound float64, of string) goal  { return goal{Of: of, Bound: bound, AtMost: true} }

func (g goal) String() string {
	sign := "≥"
	if g.AtMost {
		sign = "≤"
	}
	if g.Of == absolute {
		return fmt.Sprintf("%s %g", sign, g.Bound)
	}
	return fmt.Sprintf("%s %g× %s", sign, g.Bound, g.Of)
}

const missed = "**no**"

// met says whether the goal is met, or "?" if the run lacks a system to tell.
func (g goal) met(m *metric) string {
	ours, other := m.best(troupe), &result{Median: 1}
	if g.Of != absolute {
		other = m.best(g.Of)
	}
	if ours == nil || other == nil {
		return "?"
	}
	if bound := g.Bound * other.Median; ours.Median == bound || (ours.Median < bound) == g.AtMost {
		return "yes"
	}
	return missed
}
