// Package transcript plays scenarios that are written as text. A line that starts in
// the first column is a command, and the indented lines after it are what it sets off.
// Blank lines and those that start with # are kept as they are.
//
// This package is the broker's own and may change in any release.
package transcript

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the outcomes in testdata; read the difference before keeping it")

// Player carries out a command, and gives the indented lines that follow from it.
type Player func(command string) (outcome []string)

// Check plays each file of testdata/*.txt on a new player, and fails at the first line that differs.
func Check(t *testing.T, newPlayer func(*testing.T) Player) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.Split(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n")
			got := play(want, newPlayer(t))
			if *update {
				if err := os.WriteFile(path, []byte(strings.Join(got, "\n")), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			for i := range max(len(got), len(want)) {
				if i >= len(got) || i >= len(want) || got[i] != want[i] {
					t.Fatalf("%s:%d differs; it went:\n%s", path, i+1, strings.Join(got[max(i-8, 0):min(i+3, len(got))], "\n"))
				}
			}
		})
	}
}

func play(lines []string, player Player) (played []string) {
	for _, line := range lines {
		if strings.HasPrefix(line, " ") {
			continue
		}
		played = append(played, line)
		if line != "" && line[0] != '#' {
			played = append(played, player(line)...)
		}
	}
	return played
}

// Fields splits a command into its verb, its words and its name=value options.
func Fields(command string) (verb string, words []string, options map[string]string) {
	fields := strings.Fields(command)
	options = map[string]string{}
	for _, field := range fields[1:] {
		if name, value, isOption := strings.Cut(field, "="); isOption {
			options[name] = value
		} else {
			words = append(words, field)
		}
	}
	return fields[0], words, options
}
