//go:build integration

package upgrade

import (
	"bytes"
	"errors"
	"fmt"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	module = "github.com/troupe-mq/troupe/"
	// breaksHeading is the part of the changelog's first section that lets a break through.
	breaksHeading = "### Breaking changes to the Go API"
)

// publicPackages, less their internal ones, are the API that docs/architecture.md promises to keep.
var publicPackages = []string{"./client/...", "./cluster", "./testkit", "./testkit/actortest"}

func TestAPIIsCompatibleWithTheRelease(t *testing.T) {
	t.Parallel()
	changelog, err := os.ReadFile(filepath.Join(rig.Source(t), "CHANGELOG.md"))
	rig.Check(t, err)
	found := breaks(loadAPI(t, rig.ReleaseSource(t), nil), loadAPI(t, rig.Source(t), nil))
	for _, b := range unannounced(found, string(changelog)) {
		t.Errorf("%s: %s\nThis breaks programs that use the release. Undo it, or name `%s` under %q in CHANGELOG.md, with the step to take.",
			b.Name, b.Change, b.Name, breaksHeading)
	}
}

func TestAPICheckFindsBreaksAndHeedsTheChangelog(t *testing.T) {
	t.Parallel()
	source := rig.ReleaseSource(t)
	file := filepath.Join(source, "client/streams/disk/disk.go")
	text, err := os.ReadFile(file)
	rig.Check(t, err)
	// A renamed field is a removal, and an addition that breaks nothing.
	renamed := map[string][]byte{file: bytes.ReplaceAll(text, []byte("MemoryBytes"), []byte("RAMBytes"))}
	changed := loadAPI(t, source, renamed)
	delete(changed, "testkit/actortest")

	found := breaks(loadAPI(t, source, nil), changed)
	field, pkg := apiBreak{"client/streams/disk.Config.MemoryBytes", "removed"}, apiBreak{"testkit/actortest", "removed"}
	const entry = "\n- `client/streams/disk.Config.MemoryBytes` is gone. Set RAMBytes.\n"
	for changelog, want := range map[string][]apiBreak{
		"\n## Unreleased\n" + breaksHeading + entry:                          {pkg},
		"\n## Unreleased\n" + breaksHeading + "\nNone.\n\n### Added" + entry: {field, pkg},
		"\n## Unreleased\n### Added\n\n## Earlier\n" + breaksHeading + entry: {field, pkg},
	} {
		rig.Check(t, same("the breaks under the changelog"+changelog, want, unannounced(found, changelog)))
	}
}

// api has the public packages by their paths in the module.
type api map[string]*types.Package

// loadAPI reads the module in source, with overlay in place of the files that it names.
func loadAPI(t *testing.T, source string, overlay map[string][]byte) api {
	loaded, err := packages.Load(&packages.Config{Dir: source, Mode: packages.NeedName | packages.NeedTypes, Overlay: overlay}, publicPackages...)
	rig.Check(t, err)
	all := api{}
	for _, p := range loaded {
		for _, failure := range p.Errors {
			err = errors.Join(err, fmt.Errorf("%s: %w", source, failure))
		}
		if !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			all[strings.TrimPrefix(p.PkgPath, module)] = p.Types
		}
	}
	rig.Check(t, err)
	return all
}

// apiBreak is a change that can keep a program from compiling.
type apiBreak struct{ Name, Change string }

func breaks(before, after api) (found []apiBreak) {
	for path, old := range before {
		if after[path] == nil {
			found = append(found, apiBreak{path, "removed"})
			continue
		}
		for _, change := range apidiff.Changes(old, after[path]).Changes {
			if !change.Compatible {
				name, what, _ := strings.Cut(change.Message, ": ")
				found = append(found, apiBreak{path + "." + name, what})
			}
		}
	}
	slices.SortFunc(found, func(a, b apiBreak) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// unannounced leaves out the breaks that the changelog's newest section names under [breaksHeading].
func unannounced(found []apiBreak, changelog string) []apiBreak {
	_, text, _ := strings.Cut(changelog, "\n## ")
	text, _, _ = strings.Cut(text, "\n## ")
	_, text, _ = strings.Cut(text, breaksHeading)
	text, _, _ = strings.Cut(text, "\n### ")
	return slices.DeleteFunc(slices.Clone(found), func(b apiBreak) bool { return strings.Contains(text, "`"+b.Name+"`") })
}
