// Package setaside owns the folder in which a broker keeps the records that a
// recovery has cut from its logs. Every call may block on the disk.
//
//	set-aside/<topic>-<index>/<time in UTC>/             the segments of one cut
//	set-aside/<topic>-<index>/<time in UTC>.redundant/   the same, if the leader had the records too
//	set-aside/<topic>-<index>/<time in UTC>.tmp/         a set that is not finished
//
// This package is the broker's own and may change in any release.
package setaside

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// Folder is the name of the folder, which lies beside those of the partitions.
const Folder = "set-aside"

// timeLayout sorts by time, and has no character that a file system refuses.
const timeLayout = "2006-01-02T15-04-05.000Z"

const redundantSuffix = ".redundant"

// of returns the folder that holds the sets of a partition's folder.
func of(partition string) string {
	return filepath.Join(filepath.Dir(partition), Folder, filepath.Base(partition))
}

// PartitionName returns the name of the partition's folder that a set came from. It
// reports false if the path is not that of a set.
func PartitionName(set string) (string, bool) {
	parent := filepath.Dir(set)
	return filepath.Base(parent), filepath.Base(filepath.Dir(parent)) == Folder
}

// Add makes a set for a partition's folder, and gives its path. fill puts synced files
// into the folder that it is given. After a crash, the set is either whole or marked as unfinished.
func Add(disk vfs.FS, partition string, unixMilli int64, redundant bool, fill func(dir string) error) (string, error) {
	parent := of(partition)
	if err := vfs.MkdirAll(disk, parent); err != nil {
		return "", err
	}
	earlier, err := disk.List(parent)
	for _, e := range earlier {
		if strings.HasSuffix(e.Name, vfs.TempSuffix) {
			err = errors.Join(err, disk.RemoveAll(filepath.Join(parent, e.Name)))
		}
	}
	if err != nil {
		return "", err
	}
	name := func() string { return time.UnixMilli(unixMilli).UTC().Format(timeLayout) }
	for slices.ContainsFunc(earlier, func(e vfs.Entry) bool { return strings.TrimSuffix(e.Name, redundantSuffix) == name() }) {
		unixMilli++
	}
	set := filepath.Join(parent, name())
	unfinished := set + vfs.TempSuffix
	if redundant {
		set += redundantSuffix
	}
	if err = disk.Mkdir(unfinished); err == nil {
		err = fill(unfinished)
	}
	if err == nil {
		err = disk.SyncDir(unfinished)
	}
	if err == nil {
		err = disk.Rename(unfinished, set)
	}
	if err != nil {
		return "", errors.Join(err, disk.RemoveAll(unfinished))
	}
	// An earlier attempt may have made the folders above, and died before it synced their names.
	root := filepath.Dir(parent)
	return set, errors.Join(disk.SyncDir(parent), disk.SyncDir(root), disk.SyncDir(filepath.Dir(root)))
}

// Remove durably deletes all the sets of a partition's folder.
func Remove(disk vfs.FS, partition string) error {
	if err := disk.RemoveAll(of(partition)); err != nil {
		return err
	}
	if err := disk.SyncDir(filepath.Dir(of(partition))); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// List returns the paths of the finished sets in a data folder, in the order in which to give
// them up: the redundant ones before the others, and of each kind the oldest first.
func List(disk vfs.FS, data string) (sets []string, err error) {
	partitions, err := subfolders(disk, filepath.Join(data, Folder))
	for _, partition := range partitions {
		found, listErr := subfolders(disk, partition)
		sets, err = append(sets, found...), errors.Join(err, listErr)
	}
	slices.SortStableFunc(sets, func(a, b string) int { return strings.Compare(filepath.Base(a), filepath.Base(b)) })
	redundant := func(set string) bool { return filepath.Ext(set) == redundantSuffix }
	first := slices.DeleteFunc(slices.Clone(sets), func(set string) bool { return !redundant(set) })
	rest := slices.DeleteFunc(sets, func(set string) bool { return redundant(set) || filepath.Ext(set) == vfs.TempSuffix })
	return append(first, rest...), err
}

func subfolders(disk vfs.FS, dir string) (paths []string, err error) {
	entries, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if e.IsDir {
			paths = append(paths, filepath.Join(dir, e.Name))
		}
	}
	return paths, err
}
