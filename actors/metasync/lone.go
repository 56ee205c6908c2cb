package metasync

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// RestoreAsLone makes the data folder of a cluster's member that of a lone broker, in a cluster
// of its own. It gives a line for the operator. It blocks, and is for no actor to call.
func RestoreAsLone(disk vfs.FS, dir *datadir.Dir) (outcome string, err error) {
	file, identity := &copyFile{fs: disk, path: filepath.Join(dir.Path(), copyName)}, dir.Identity()
	stored, err := file.load()
	switch {
	case err != nil:
		return "", err
	case stored.image == nil:
		return "", errors.Join(fmt.Errorf("%s is missing or damaged: copy that file from another broker's backup", file.path), stored.damage)
	case identity.NodeID == messages.NoNode:
		return "", fmt.Errorf("the data folder %s does not say which node it is: put its troupe.identity back", dir.Path())
	}
	image, secret, outcome := controller.RestoreAsNew(stored.image, registry.Member{Node: identity.NodeID, Disk: identity.DiskID})
	if err := file.save(image, nil, secret); err != nil {
		return "", err
	}
	return outcome, dir.Stamp(image.ClusterID)
}
