//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	module = "github.com/troupe-mq/troupe/"
	// breaksHeading is the part of the changelog's first section that lets a break through.
	breaksHeading = "### Breaking changes to the Go API"
)

// publicPackages, less their internal ones, are the API that docs/contributing.md promises to keep.
var publicPackages = []string{"./client/...", "./cluster", "./testkit", "./testkit/actortest"}

func TestAPIIsCompatibleWithTheRelease(t *testing.T) {
	t.Parallel()
	changelog, err := os.ReadFile(filepath.Join(rig.Source(t), "CHANGELOG.md"))
	rig.Check(t, err)
	found := breaks(loadAPI(t, rig.ReleaseSource(t)), loadAPI(t, rig.Source(t)))
	for _, b := range unannounced(found, string(changelog)) {
		t.Errorf("%s: %s\nThis breaks programs that use the release. Undo it, or name `%s` under %q in CHANGELOG.md, with the step to take.",
			b.Name, b.Change, b.Name, breaksHeading)
	}
}

func TestAPICheckFindsBreaksAndHeedsTheChangelog(t *testing.T) {
	t.Parallel()
	found := breaks(
		tinyAPI(t, "type Config struct{ Brokers []string }", "client/discovery", "client/internal/fetch"),
		tinyAPI(t, "type Config struct{ Seeds []string }"))
	field, pkg := apiBreak{"client.Config.Brokers", "removed"}, apiBreak{"client/discovery", "removed"}
	const entry = "\n- `client.Config.Brokers` is gone. Set Seeds.\n"
	for changelog, want := range map[string][]apiBreak{
		"\n## Unreleased\n" + breaksHeading + entry:                          {pkg},
		"\n## Unreleased\n" + breaksHeading + "\nNone.\n\n### Added" + entry: {field, pkg},
		"\n## Unreleased\n### Added\n\n## Earlier\n" + breaksHeading + entry: {field, pkg},
	} {
		rig.Check(t, same("the breaks under the changelog"+changelog, want, unannounced(found, changelog)))
	}
}

// tinyAPI loads a module whose packages are empty, but for that code in client.
func tinyAPI(t *testing.T, code string, more ...string) api {
	files := fstest.MapFS{
		"go.mod":           {Data: []byte("module " + path.Clean(module))},
		"client/client.go": {Data: []byte("package client\n" + code)},
	}
	for _, dir := range append(more, "cluster", "testkit", "testkit/actortest") {
		files[dir+"/doc.go"] = &fstest.MapFile{Data: []byte("package " + path.Base(dir))}
	}
	source := t.TempDir()
	rig.Check(t, os.CopyFS(source, files))
	return loadAPI(t, source)
}

// api has the public packages by their paths in the module.
type api map[string]*types.Package

func loadAPI(t *testing.T, source string) api {
	loaded, err := packages.Load(&packages.Config{Dir: source, Mode: packages.NeedName | packages.NeedTypes}, publicPackages...)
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
	for pkg, old := range before {
		if after[pkg] == nil {
			found = append(found, apiBreak{pkg, "removed"})
			continue
		}
		for _, change := range apidiff.Changes(old, after[pkg]).Changes {
			if !change.Compatible {
				name, what, _ := strings.Cut(change.Message, ": ")
				found = append(found, apiBreak{pkg + "." + name, what})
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
