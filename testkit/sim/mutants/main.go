// Command mutants shows that the simulator finds bugs. It builds the simulator once
// for each known bug, with the bug laid over the source, and fails unless some seed
// catches every one. The working tree is not touched. Run it from the module's root.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// mutant is one bug.
type mutant struct {
	name string
	// fault, if not empty, is part of the name of the faults that every seed is given.
	fault string
	edits []edit
}

// edit replaces text that occurs exactly once in a file.
type edit struct {
	file, old, with string
}

var failure = regexp.MustCompile(`(?m)^FAIL seed (\d+): (.*)$`)

func main() {
	seeds := flag.Int("seeds", 1000, "how many seeds a mutant may survive")
	only := flag.String("only", "", "run only the mutants whose name contains this")
	flag.Parse()
	if err := run(*seeds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(seeds int, only string) (err error) {
	dir, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	unmodified := filepath.Join(dir, "sound.exe")
	if err := (mutant{}).build(unmodified); err != nil {
		return err
	}
	ran := false
	for _, m := range mutants {
		if strings.Contains(m.name, only) {
			ran = true
			if failed := m.findFailingSeed(unmodified, seeds); failed != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", m.name, failed))
			}
		}
	}
	if !ran {
		return fmt.Errorf("no mutant's name contains %q", only)
	}
	return err
}

// findFailingSeed looks for a seed that fails with the mutant, and passes without it.
func (m mutant) findFailingSeed(unmodified string, seeds int) error {
	binary := filepath.Join(filepath.Dir(unmodified), "mutant.exe")
	if err := m.build(binary); err != nil {
		return err
	}
	output, err := exec.Command(binary, "-seeds", strconv.Itoa(seeds), "-fault", m.fault).CombinedOutput()
	if err == nil {
		return fmt.Errorf("it survived %d seeds", seeds)
	}
	found := failure.FindStringSubmatch(string(output))
	if found == nil {
		return fmt.Errorf("the simulator broke: %w\n%s", err, output)
	}
	if exec.Command(unmodified, "-seed", found[1], "-fault", m.fault).Run() != nil {
		return fmt.Errorf("seed %s fails without it too", found[1])
	}
	fmt.Printf("%-42s caught by seed %-4s %s\n", m.name, found[1], found[2])
	return nil
}

// build compiles the simulator, with the mutant's files beside the binary.
func (m mutant) build(binary string) error {
	sources, err := m.apply(".")
	if err != nil {
		return err
	}
	overlay := map[string]string{}
	for file, source := range sources {
		overlay[file] = fmt.Sprintf("%s.%d.go", binary, len(overlay))
		if err := os.WriteFile(overlay[file], []byte(source), 0o600); err != nil {
			return err
		}
	}
	encoded, err := json.Marshal(map[string]any{"Replace": overlay})
	if err == nil {
		err = os.WriteFile(binary+".json", encoded, 0o600)
	}
	if err != nil {
		return err
	}
	if output, err := exec.Command("go", "build", "-overlay", binary+".json", "-o", binary, "./testkit/sim/simulate").CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w\n%s", err, output)
	}
	return nil
}

// apply gives the mutant's version of each file that it changes.
func (m mutant) apply(root string) (map[string]string, error) {
	sources := map[string]string{}
	for _, e := range m.edits {
		if _, read := sources[e.file]; !read {
			data, err := os.ReadFile(filepath.Join(root, e.file))
			if err != nil {
				return nil, err
			}
			sources[e.file] = string(data)
		}
		if n := strings.Count(sources[e.file], e.old); n != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once: bring testkit/sim/mutants/table.go up to date", e.file, e.old, n)
		}
		sources[e.file] = strings.Replace(sources[e.file], e.old, e.with, 1)
	}
	return sources, nil
}
