//go:build long && linux

// Package readme follows the README's steps as they are written, in a clone of the last commit.
package readme

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var fenced = regexp.MustCompile("(?s)```(?:sh|go)\n(.*?)```")

// blocks gives the README's blocks of code from a heading on.
func blocks(t *testing.T, clone, heading string) (code []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(clone, "README.md"))
	rig.Check(t, err)
	_, section, found := strings.Cut(string(text), heading+"\n")
	if !found {
		t.Fatalf("the README has no heading %q", heading)
	}
	for _, match := range fenced.FindAllStringSubmatch(section, -1) {
		code = append(code, match[1])
	}
	return code
}

// shell runs a script that must not fail, and then stops what it left in the background.
// Variables move the default ports, which a broker on this machine may have.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	address := rig.FreeAddr(t)
	cmd := exec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", `trap 'for job in $(jobs -p); do kill $job; done; wait' EXIT`+"\n"+script)
	cmd.Env = append(os.Environ(), "TROUPE_LISTEN="+address, "TROUPE_BOOTSTRAP_SERVER="+address, "TROUPE_HTTP="+rig.FreeAddr(t))
	cmd.Dir, cmd.Stderr, cmd.WaitDelay, cmd.SysProcAttr = dir, t.Output(), time.Minute, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s\nprinted %q: %v", script, out, err)
	}
	return string(out)
}

func TestReadme(t *testing.T) {
	root, err := filepath.Abs("../../..")
	rig.Check(t, err)
	home := t.TempDir()
	rig.Output(t, "", "git", "clone", "--quiet", "file://"+root, filepath.Join(home, "troupe"))
	clone := filepath.Join(home, "troupe")

	build, use, _ := strings.Cut(blocks(t, clone, "# Troupe")[0], "\n")
	writesAndReads := func(t *testing.T, dir, script string) {
		t.Helper()
		if out := shell(t, dir, script); !slices.Contains(strings.Split(out, "\n"), "hello") {
			t.Errorf("the record was not read back: %q", out)
		}
	}
	t.Run("in the clone", func(t *testing.T) { writesAndReads(t, clone, build+"\n"+use) })

	t.Run("installed", func(t *testing.T) {
		elsewhere := t.TempDir()
		shell(t, clone, "GOBIN="+elsewhere+" go install ./cmd/troupe")
		writesAndReads(t, elsewhere, use)
	})

	t.Run("from make dist", func(t *testing.T) {
		elsewhere := t.TempDir()
		shell(t, clone, "make dist PLATFORMS=linux/"+runtime.GOARCH+"\ncd dist\nsha256sum --check SHA256SUMS\ncp troupe-linux-"+runtime.GOARCH+" "+elsewhere+"/troupe")
		binary, err := elf.Open(filepath.Join(elsewhere, "troupe"))
		rig.Check(t, err)
		if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
			t.Error("the binary is not static")
		}
		rig.Check(t, binary.Close())
		writesAndReads(t, elsewhere, use)
	})

	t.Run("from another module", func(t *testing.T) {
		code, app := blocks(t, clone, "## From your own Go module"), filepath.Join(home, "app")
		rig.Check(t, os.Mkdir(app, 0o700))
		rig.Check(t, os.WriteFile(filepath.Join(app, "app_test.go"), []byte(code[0]), 0o600))
		if out := shell(t, app, code[1]); !strings.Contains(out, "PASS") || strings.Contains(out, "no tests") {
			t.Errorf("go test printed %q", out)
		}
	})
}
