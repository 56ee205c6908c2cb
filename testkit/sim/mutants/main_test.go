package main

import (
	"go/parser"
	"go/token"
	"testing"
)

const moduleRoot = "../../.."

func TestEveryMutantStillApplies(t *testing.T) {
	for _, m := range mutants {
		sources, err := m.apply(moduleRoot)
		if err != nil {
			t.Errorf("%s: %v", m.name, err)
		}
		for file, source := range sources {
			if _, err := parser.ParseFile(token.NewFileSet(), file, source, 0); err != nil {
				t.Errorf("%s: %v", m.name, err)
			}
		}
	}
}

func TestAnEditMustMatchExactlyOnce(t *testing.T) {
	for _, old := range []string{"no such text", "github.com"} {
		if _, err := (mutant{edits: []edit{{"go.mod", old, ""}}}).apply(moduleRoot); err == nil {
			t.Errorf("%q was accepted", old)
		}
	}
}
