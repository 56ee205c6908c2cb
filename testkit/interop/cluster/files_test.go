//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The lone broker's topic has records from 5 to 100 in three segments, and a group stands at 42.
const loneStart, loneEnd, loneCommitted = 5, 100, 42

var loneSettings = []string{"offsets.topic.num.partitions=1"}

func fillLoneBroker(t *testing.T) (folder string) {
	s := &fixture{t, rig.StartTroupe(t, rig.TroupeConfig{Settings: loneSettings})}
	s.CreateTopic(topic, 1, 1, "internal.segment.bytes=800")
	s.writeNumbered(topic, 0, loneEnd)
	admin := kadm.NewClient(s.client())
	var start, committed kadm.Offsets
	start.AddOffset(topic, 0, loneStart, -1)
	committed.AddOffset(topic, 0, loneCommitted, -1)
	_, err := admin.DeleteRecords(rig.Context(s.t), start)
	rig.Check(t, errors.Join(err, admin.CommitAllOffsets(rig.Context(s.t), "readers", committed), s.Brokers[0].Stop()))
	return s.Brokers[0].Dir
}

var mishaps = map[string]func(t *testing.T, path string, size int64){
	"deleted": func(t *testing.T, path string, _ int64) { rig.Check(t, os.RemoveAll(path)) },
	"halved":  func(t *testing.T, path string, size int64) { rig.Check(t, os.Truncate(path, size/2)) },
	"flipped": func(t *testing.T, path string, size int64) { flipByte(t, path, size/2) },
}

func TestALoneBrokerHealsOrNamesTheLossOfAnyFile(t *testing.T) {
	t.Parallel()
	whole := fillLoneBroker(t)
	rig.Check(t, fs.WalkDir(os.DirFS(whole), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		for mishap, befall := range mishaps {
			if err != nil || mishap != "deleted" && (info.IsDir() || info.Size() == 0) {
				continue
			}
			t.Run(name+" "+mishap, func(t *testing.T) {
				t.Parallel()
				s := copyLoneBroker(t, whole)
				befall(t, filepath.Join(s.Brokers[0].Dir, name), info.Size())
				s.wantHealedOrRefused(strings.HasSuffix(name, ".log") || info.IsDir())
			})
		}
		return err
	}))
}

func TestALoneBrokerWithNoMetadataDoesNotStartAfresh(t *testing.T) {
	t.Parallel()
	s := copyLoneBroker(t, fillLoneBroker(t))
	b := s.Brokers[0]
	rig.Check(t, errors.Join(os.Remove(filepath.Join(b.Dir, "registry.db")), os.Remove(filepath.Join(b.Dir, "cluster.metadata"))))
	wantLastLine(t, b.Command, "from a backup")
	rig.Check(t, os.Remove(filepath.Join(b.Dir, "troupe.identity")))
	for range 2 {
		wantLastLine(t, b.Command, "has partitions", "from a backup")
	}
}

func copyLoneBroker(t *testing.T, folder string) *fixture {
	s := &fixture{t, rig.NewTroupe(t, rig.TroupeConfig{Settings: loneSettings})}
	s.putBack(folder, s.Brokers[0].Dir)
	return s
}

// wantHealedOrRefused starts the broker, and takes each step that it names. It must end with
// everything there or, if records are gone, with a partition that waits for its operator.
func (s *fixture) wantHealedOrRefused(recordsGone bool) {
	b := s.Brokers[0]
	b.Launch()
	if exited := s.awaitReadyOrExit(b); exited {
		lines := strings.Split(strings.TrimSpace(b.Log()), "\n")
		last := lines[len(lines)-1]
		files := []string{"troupe.identity", "registry.db"}
		i := slices.IndexFunc(files, func(file string) bool { return strings.Contains(last, file) })
		if i < 0 || !strings.Contains(last, "delete that file") && !strings.Contains(last, "move it away") {
			s.t.Fatalf("the broker names no file to remove: %s", last)
		}
		rig.Check(s.t, os.Remove(filepath.Join(b.Dir, files[i])))
		b.Start()
	}
	rig.Eventually(s.t, "everything to be there, or a refusal", func() error {
		waits := s.logged("has lost data: put the real folders back") > 0
		if recordsGone && (waits || s.logged("a log is damaged") > 0) {
			s.neverPasses(map[bool]string{true: "--unclean", false: "Salvaging a damaged log"}[waits])
			return nil
		}
		if waits {
			s.troupe("elect", "--unclean", "--all", "--yes")
		}
		err := s.loneBrokerIsWhole()
		if err == nil && recordsGone {
			s.t.Fatal("the broker carries on as if nothing were missing")
		}
		return err
	})
}

func (s *fixture) awaitReadyOrExit(b *rig.Broker) (exited bool) {
	rig.Eventually(s.t, "the broker to serve or to exit", func() error {
		exited = !b.Running()
		if exited {
			return nil
		}
		_, err := b.Metadata()
		return err
	})
	return exited && b.Wait() != nil
}

// loneBrokerIsWhole gives an error while something cannot be read, and ends the test at a wrong answer.
func (s *fixture) loneBrokerIsWhole() error {
	troupe := func(args ...string) (string, error) {
		stdout, stderr, err := rig.Exec("", slices.Concat([]string{rig.TroupePath(s.t)}, args, []string{"--timeout", "2s", "-b", s.Bootstrap()})...)
		if err != nil {
			err = fmt.Errorf("%w: %s", err, stderr)
		}
		return stdout, err
	}
	records, err := troupe("consume", topic, "--until-end")
	if err != nil {
		return err
	}
	group, err := troupe("group", "describe", "readers", "--json")
	if err != nil {
		return err
	}
	if records != numbered(loneStart, loneEnd) || !strings.Contains(strings.Join(strings.Fields(group), ""), fmt.Sprint(`"committed_offset":`, loneCommitted)) {
		s.t.Fatalf("the topic holds %q, and the group is %s", records, group)
	}
	return nil
}
