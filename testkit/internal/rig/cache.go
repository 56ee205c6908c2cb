package rig

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// cached gives a folder of the cache, which fill fills if no process has done so
// yet. A fill that failed or was killed is started again from nothing.
func cached(t T, name string, fill func(dir string) error) string {
	t.Helper()
	cache := os.Getenv("RIG_CACHE")
	if cache == "" {
		cache = filepath.Join(Source(t), ".cache")
	}
	dir, err := filepath.Abs(filepath.Join(cache, name))
	Check(t, err)
	err = withLock(dir+".lock", func() error {
		marker := dir + ".done"
		_, markerErr := os.Stat(marker)
		if _, dirErr := os.Stat(dir); markerErr == nil && dirErr == nil {
			return nil
		}
		if err := errors.Join(os.RemoveAll(marker), os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return err
		}
		return os.WriteFile(marker, nil, 0o644)
	})
	if err != nil {
		t.Fatalf("install %s: %v", name, err)
	}
	return dir
}

// withLock runs f while no other goroutine or process holds the same lock file.
func withLock(path string, f func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return err
	}
	if err = lockFile(file); err == nil {
		err = f()
	}
	return errors.Join(err, file.Close())
}

// run runs an installer or a compiler. Its output goes into the error.
func run(dir, program string, args ...string) error {
	var out bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &out, &out
	err := startChild(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out.Bytes())
	}
	return nil
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:4])
}
