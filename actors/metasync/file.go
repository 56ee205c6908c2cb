package metasync

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// The broker's copy of the metadata is one file of records:
//
//	+------------+--------------------------------------------+
//	| length (4) | a record, as registry.EncodeStored has it  |  ...
//	+------------+--------------------------------------------+
//
// The first holds the peer secret and an image, and each later one a delta. Deltas
// are appended with one fsync. When they outweigh the image, or after any failure,
// the file is replaced atomically.
const (
	copyName = "cluster.metadata"
	// minRewriteBytes keeps a small image from being rewritten for every few deltas.
	minRewriteBytes = 256 << 10
)

type record struct {
	Secret []byte `msgpack:"secret,omitempty"`
	Data   []byte `msgpack:"data"`
}

type storedCopy struct {
	// image is nil if there is no file, or not even its first record is intact.
	image  *metadata.Image
	secret []byte
	// damage says why the file was not read to its end.
	damage error
}

// copyFile is used by one piece of background work at a time.
type copyFile struct {
	fs   vfs.FS
	path string
	// size is 0 unless the file is known to be whole and to end at the actor's image.
	size, imageSize int64
	secret          []byte
}

func (f *copyFile) forget() { f.size = 0 }

func (f *copyFile) load() (storedCopy, error) {
	var stored storedCopy
	data, err := vfs.ReadFile(f.fs, f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return stored, nil
	} else if err != nil {
		return stored, fmt.Errorf("read the stored metadata: %w", err)
	}
	for rest := data; len(rest) > 0; {
		position := len(data) - len(rest)
		rest, err = stored.read(rest)
		if errors.Is(err, registry.ErrStoredNewer) || errors.Is(err, metadata.ErrNewerFormat) {
			return storedCopy{}, fmt.Errorf("%s: %w", f.path, err)
		} else if err != nil {
			stored.damage = fmt.Errorf("at byte %d: %w", position, err)
			return stored, nil
		}
		if position == 0 {
			f.imageSize = int64(len(data) - len(rest))
		}
	}
	f.size, f.secret = int64(len(data)), stored.secret
	return stored, nil
}

// read applies the first record in data, and gives what follows it.
func (s *storedCopy) read(data []byte) (rest []byte, err error) {
	if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, registry.ErrStoredDamaged
	}
	end := 4 + int(binary.BigEndian.Uint32(data))
	var r record
	if err := registry.DecodeStored(data[4:end], &r); err != nil {
		return nil, err
	}
	if s.image == nil {
		s.secret = r.Secret
		s.image, err = metadata.DecodeImage(r.Data)
		return data[end:], err
	}
	delta, err := metadata.DecodeDelta(r.Data)
	if err != nil {
		return nil, err
	}
	next, err := s.image.Apply(delta)
	if err != nil {
		return nil, err
	}
	s.image = next
	return data[end:], nil
}

func appendRecord(data []byte, r record) ([]byte, error) {
	stored, err := registry.EncodeStored(r)
	return append(binary.BigEndian.AppendUint32(data, uint32(len(stored))), stored...), err
}

// save makes the file end at image. deltas, unless nil, lead there from its present end.
func (f *copyFile) save(image *metadata.Image, deltas [][]byte, secret []byte) (err error) {
	defer func() {
		if err != nil {
			f.forget()
		}
	}()
	rewriteDue := f.size-f.imageSize >= max(f.imageSize, minRewriteBytes)
	if f.size > 0 && deltas != nil && !rewriteDue && bytes.Equal(secret, f.secret) {
		return f.append(deltas)
	}
	data, err := appendRecord(nil, record{Secret: secret, Data: image.Encode()})
	if err != nil {
		return err
	}
	f.size, f.imageSize, f.secret = int64(len(data)), int64(len(data)), secret
	return vfs.ReplaceFile(f.fs, f.path, data)
}

func (f *copyFile) append(deltas [][]byte) (err error) {
	var data []byte
	for _, delta := range deltas {
		if data, err = appendRecord(data, record{Data: delta}); err != nil {
			return err
		}
	}
	file, err := f.fs.Open(f.path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, f.size); err == nil {
		err = file.Sync()
	}
	f.size += int64(len(data))
	return errors.Join(err, file.Close())
}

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
