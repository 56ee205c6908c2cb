package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Release is the commit of the last release, from which every change must offer an upgrade.
const Release = "1b79d099476794adf912647c73b519fc0b73d846"

// Source gives the root of this checkout.
func Source(t T) string {
	t.Helper()
	root, err := moduleRoot()
	Check(t, err)
	return root
}

// ReleaseSource gives a folder with the files of [Release], taken from the repository's history.
func ReleaseSource(t T) string {
	t.Helper()
	root := Source(t)
	return cached(t, "release-"+Release[:12], func(dir string) error {
		if err := run(root, "git", "cat-file", "-e", Release+"^{commit}"); err != nil {
			return fmt.Errorf("%s does not have commit %s, the last release, in its history. "+
				"In a shallow clone, run `git fetch --unshallow`; a copy without .git must be cloned instead: %w", root, Release, err)
		}
		archive := filepath.Join(dir, "source.tar")
		if err := run(root, "git", "archive", "--output", archive, Release); err != nil {
			return err
		}
		if err := run(dir, "tar", "-xf", archive); err != nil {
			return err
		}
		return os.Remove(archive)
	})
}

// ReleasePath gives the troupe binary of [Release].
func ReleasePath(t T) string {
	t.Helper()
	return Build(t, ReleaseSource(t), "./cmd/troupe", "troupe")
}

// Build compiles a program, which is a package or a file, against the module in
// source, and gives the path of its binary.
func Build(t T, source, program, name string) string {
	t.Helper()
	path, err := build(source, program, name)
	Check(t, err)
	return path
}

// build writes beside the source and not into RIG_CACHE, which checkouts of different code may share.
func build(source, program, name string) (string, error) {
	path := filepath.Join(source, ".cache", name)
	// The release may lie inside a checkout, whose commit must not become its version.
	return path, withLock(path+".lock", func() error { return run(source, "go", "build", "-buildvcs=false", "-o", path, program) })
}

// TroupePath gives the troupe binary, built once from this checkout. RIG_TROUPE
// names another, such as one built with the race detector.
func TroupePath(t T) string {
	t.Helper()
	if path := os.Getenv("RIG_TROUPE"); path != "" {
		return path
	}
	path, err := buildTroupe()
	Check(t, err)
	return path
}

var buildTroupe = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	return build(root, "./cmd/troupe", "troupe")
})

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository with go env: %w", err)
	}
	file := strings.TrimSpace(string(out))
	if filepath.Base(file) != "go.mod" {
		return "", errors.New("run this from inside the repository")
	}
	return filepath.Dir(file), nil
})
