package export

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// Hadoop, Spark and Arrow pass over names that start with "_" or ".".
const (
	manifestName = "_export.json"
	lockName     = "_export.lock"
	// tempName is the one file that is being written in a folder.
	tempName = ".draft"

	partitionPrefix = "partition="
)

var fileForm = regexp.MustCompile(`^(\d{20})-(\d{20})\.(\w+)$`)

// fileName pads the offsets, so that names sort in their order.
func fileName(s span, format string) string {
	return fmt.Sprintf("%020d-%020d.%s", s.First, s.Last, format)
}

func partitionDir(out string, partition int32) string {
	return filepath.Join(out, partitionPrefix+strconv.Itoa(int(partition)))
}

// lockFolder makes the folder if need be, and keeps other runs out until the lock is
// closed or the process ends.
func lockFolder(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	lock, err := vfs.OS.Lock(filepath.Join(dir, lockName))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("another export is writing to %s: wait for it to end", dir)
	}
	return lock, err
}

// checkUnused refuses a folder whose partitions are of unknown origin.
func checkUnused(dir string) error {
	entries, err := os.ReadDir(dir)
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), partitionPrefix) }) {
		return fmt.Errorf("%s has partition folders, and no %s to say what they hold: export to an empty folder", dir, manifestName)
	}
	return err
}

// exported gives the offsets that a partition's files cover, in order. It removes the
// temporary file of a run that died.
func exported(dir, format string) (spans []span, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		path, parts := filepath.Join(dir, entry.Name()), fileForm.FindStringSubmatch(entry.Name())
		if entry.Name() == tempName {
			if err := os.Remove(path); err != nil {
				return nil, err
			}
		}
		if parts == nil || parts[3] != format {
			continue
		}
		// 62 bits leave room to add to an offset.
		first, firstErr := strconv.ParseUint(parts[1], 10, 62)
		last, lastErr := strconv.ParseUint(parts[2], 10, 62)
		s := span{int64(first), int64(last)}
		if firstErr != nil || lastErr != nil || s.length() == 0 || len(spans) > 0 && s.First <= spans[len(spans)-1].Last {
			return nil, fmt.Errorf("%s does not follow the file before it, so this export did not write it: move it away", path)
		}
		spans = append(spans, s)
	}
	return spans, nil
}

// tempFile is a file that readers do not see until it is whole and on the disk.
type tempFile struct {
	*bufio.Writer
	dir  string
	file *os.File
}

func newTempFile(dir string) (*tempFile, error) {
	file, err := os.Create(filepath.Join(dir, tempName))
	if err != nil {
		return nil, err
	}
	return &tempFile{Writer: bufio.NewWriterSize(file, 256<<10), dir: dir, file: file}, nil
}

// publish gives the temporary file its name, and returns its size.
func (d *tempFile) publish(name string) (int64, error) {
	if err := d.Flush(); err != nil {
		return 0, err
	}
	size, err := d.file.Seek(0, io.SeekCurrent)
	if err := errors.Join(err, d.file.Sync(), d.file.Close()); err != nil {
		return 0, err
	}
	if err := os.Rename(d.file.Name(), filepath.Join(d.dir, name)); err != nil {
		return 0, err
	}
	d.file = nil
	return size, vfs.OS.SyncDir(d.dir)
}

// discard does nothing after publish. What it fails to remove, the next run will.
func (d *tempFile) discard() {
	if d.file != nil {
		_, _ = d.file.Close(), os.Remove(d.file.Name())
	}
}
