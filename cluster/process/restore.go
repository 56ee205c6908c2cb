package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe-mq/troupe/actors/metasync"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// RestoreAsLone makes the backup of a broker's data folder that of a lone broker, in a cluster
// of its own. It gives the broker's node ID and a line for the operator.
func RestoreAsLone(path string) (node messages.NodeID, outcome string, err error) {
	if !datadir.Exists(vfs.OS, path) {
		return 0, "", fmt.Errorf("%s is no data folder: it has no troupe.identity", path)
	}
	dir, err := datadir.Open(vfs.OS, path, stage.System{}.Uint64)
	if err != nil {
		return 0, "", err
	}
	defer func() { err = errors.Join(err, dir.KeepClean(), dir.Close()) }()
	if outcome, err = metasync.RestoreAsLone(vfs.OS, dir); err != nil {
		return 0, "", err
	}
	// An embedded registry is the old cluster's. The broker makes the next from its copy.
	if err := os.Remove(filepath.Join(path, RegistryFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, "", err
	}
	return dir.Identity().NodeID, outcome, nil
}
