// Package offline is "troupe log", which reads a data folder without a broker.
package offline

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
)

func Command(p cli.Process) *cobra.Command {
	return cli.Group("log", "Check and read the files of a stopped broker", verifyCommand(p), dumpCommand(p))
}

var (
	segmentName   = regexp.MustCompile(`^\d{20}\.log$`)
	partitionName = regexp.MustCompile(`^(.+)-(\d+)$`)
	// markerName matches the files that a partition's folder has even while it has no records.
	markerName = regexp.MustCompile(`^(troupe\.checkpoint|[0-9a-f]{32}\.topic)$`)
)

// partition is a partition's folder.
type partition struct {
	path  string
	bytes int64
}

// identity gives the topic and the partition that the folder's name stands for.
func (p partition) identity() (topic string, index int32) {
	path, err := filepath.Abs(p.path)
	name, isSet := setaside.PartitionName(path)
	if !isSet {
		name = filepath.Base(path)
	}
	if parts := partitionName.FindStringSubmatch(name); err == nil && parts != nil {
		if n, err := strconv.ParseInt(parts[2], 10, 32); err == nil {
			return parts[1], int32(n)
		}
	}
	return filepath.Base(path), 0
}

// asPartition reports whether a folder is a partition's, and gives its subfolders.
func asPartition(path string) (p partition, is bool, subfolders []string, err error) {
	p.path = path
	entries, err := vfs.OS.List(path)
	for _, entry := range entries {
		switch {
		case entry.IsDir:
			subfolders = append(subfolders, filepath.Join(path, entry.Name))
		case segmentName.MatchString(entry.Name):
			is, p.bytes = true, p.bytes+entry.Size
		case markerName.MatchString(entry.Name):
			is = true
		}
	}
	return p, is, subfolders, err
}

// suggestion names a subfolder that the person may have meant: a broker's, in the folder of
// "troupe dev", or one that holds records which a recovery has set aside.
func suggestion(subfolders []string) string {
	for _, path := range subfolders {
		if _, isSet := setaside.PartitionName(path); isSet || filepath.Base(path) == "broker-1" {
			return ", such as " + path
		}
	}
	return ""
}

// findPartitions takes a partition's folder, or a data folder.
func findPartitions(s *cli.Session, path string) ([]partition, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; name its partition's folder, %s", path, filepath.Dir(path))
	}
	p, is, subfolders, err := asPartition(path)
	if err != nil {
		return nil, err
	}
	found, data := []partition{p}, filepath.Join(path, "..")
	if !is {
		found, data = nil, path
		for _, subfolder := range subfolders {
			if !partitionName.MatchString(filepath.Base(subfolder)) {
				continue
			}
			if p, is, _, err := asPartition(subfolder); err != nil {
				return nil, err
			} else if is {
				found = append(found, p)
			}
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no partition; name a broker's data folder, or a partition's folder in it%s", path, suggestion(subfolders))
	}
	if datadir.InUse(vfs.OS, data) {
		s.Warnf("a broker is running on this folder, so a file that it changes meanwhile may look faulty")
	}
	return found, nil
}
