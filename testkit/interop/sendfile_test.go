//go:build integration

package interop

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// socketWrite matches a line of strace -y for a call that sent bytes to a socket.
var socketWrite = regexp.MustCompile(`(?m)^(\w+)\(\d+<socket:.* = (\d+)$`)

func TestLargeReadLeavesBySendfile(t *testing.T) {
	t.Parallel()
	const records, size = 64_000, 1000
	c, b := startBroker(t)
	c.CreateTopic("large", 3, 1)
	rig.Output(t, strings.Repeat(strings.Repeat("x", size)+"\n", records), kcat(t, b, "-P", "-t", "large")...)
	stopCleanly(t, b)

	// With -DD the broker stays the test's own child, and strace ends when it does.
	traces := t.TempDir()
	b.Command = append([]string{
		rig.DebianProgram(t, "strace", "strace"), "-DD", "-ff", "-y", "-s", "0", "--seccomp-bpf", "-o", filepath.Join(traces, "thread"),
		"-e", "trace=sendfile,write,writev,sendto,sendmsg,sendmmsg,splice",
	}, b.Command...)
	b.Start()
	if got := len(rig.Output(t, "", kcat(t, b, "-C", "-e", "-t", "large", "-f", ".", "-X", "check.crcs=true")...)); got != records {
		t.Fatalf("read %d records, want %d", got, records)
	}
	stopCleanly(t, b)

	files, err := os.ReadDir(traces)
	rig.Check(t, err)
	sent, total := map[string]int{}, 0
	for _, file := range files {
		trace, err := os.ReadFile(filepath.Join(traces, file.Name()))
		rig.Check(t, err)
		for _, call := range socketWrite.FindAllStringSubmatch(string(trace), -1) {
			n, err := strconv.Atoi(call[2])
			rig.Check(t, err)
			sent[call[1]] += n
			total += n
		}
	}
	t.Logf("bytes sent, by system call: %v", sent)
	if total < records*size {
		t.Errorf("the trace accounts for %d bytes, but the records alone have %d", total, records*size)
	}
	if sent["sendfile"] < total*9/10 {
		t.Errorf("%d of %d bytes left by sendfile, want at least 90%%", sent["sendfile"], total)
	}
}
