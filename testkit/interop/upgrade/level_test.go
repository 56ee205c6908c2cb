//go:build integration

package upgrade

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// checkLevel requires the feature level to be the release's while a broker runs that, and then to rise.
func (s *fixture) checkLevel() {
	s.t.Helper()
	const raised = "raised the feature level"
	if slices.ContainsFunc(s.Brokers, func(b *rig.Broker) bool { return b.Command[0] == s.release.troupe }) {
		if s.logged(raised) > 0 {
			s.t.Fatal("the feature level rose while a broker of the release was registered")
		}
		return
	}
	s.awaitLog(raised)
}

func (s *fixture) awaitLog(text string) {
	s.t.Helper()
	rig.Eventually(s.t, text, func() error {
		if s.logged(text) == 0 {
			return errors.New("no broker has logged it")
		}
		return nil
	})
}

// refuseRelease starts the release on the folder of a broker after the level has risen.
// It must exit and change nothing, and the broker must then go on with today's code.
func (s *fixture) refuseRelease(b *rig.Broker, how ending) {
	s.t.Helper()
	s.awaitHealth()
	s.end(b, how)
	before := s.digests(b.Dir)
	_, stderr, err := rig.Exec("", append([]string{s.release.troupe}, b.Command[1:]...)...)
	if err == nil || !strings.Contains(stderr, "needs a newer troupe") {
		s.t.Fatalf("the release did not refuse an upgraded folder: %v\n%s", err, stderr)
	}
	rig.Check(s.t, same("the files after the refusal", before, s.digests(b.Dir)))
	s.start(b, s.today)
}

// refuseBackup starts the release on a broker's folder from before the upgrade, which it can
// read. The cluster must keep it out, and the folder must keep its records.
func (s *fixture) refuseBackup(b *rig.Broker, backup string) {
	s.t.Helper()
	records := func() map[string][sha256.Size]byte {
		files := s.digests(backup)
		maps.DeleteFunc(files, func(name string, _ [sha256.Size]byte) bool { return path.Ext(name) != ".log" })
		return files
	}
	before := records()
	s.awaitHealth()
	s.end(b, stopped)
	// The last of a repeated flag counts.
	old := rig.NewProcess(s.t, "backup", slices.Concat([]string{s.release.troupe}, b.Command[1:], []string{"--data-dir", backup})...)
	old.Launch()
	s.awaitLog("supports_feature_level=1")
	s.load.AwaitProgress()
	metadata, err := s.Broker(b.ID%3 + 1).Metadata()
	rig.Check(s.t, err)
	rig.Check(s.t, same("the number of live brokers", 2, len(metadata.Brokers)))
	rig.Check(s.t, old.Stop())
	if !strings.Contains(old.Log(), "needs a newer troupe") {
		s.t.Errorf("the release does not say why it is not registered:\n%s", old.Log())
	}
	rig.Check(s.t, same("the segments after the refusal", before, records()))
	s.start(b, s.today)
}

// digests gives a digest of each file in a folder and below it.
func (s *fixture) digests(dir string) map[string][sha256.Size]byte {
	s.t.Helper()
	folder, files := os.DirFS(dir), map[string][sha256.Size]byte{}
	rig.Check(s.t, fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(folder, name)
		files[name] = sha256.Sum256(data)
		return err
	}))
	return files
}
