package rig

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// The releases that the rig installs. MirrorMaker 2 builds on the insides of its
// own release of Connect, so it has a class path to itself.
const (
	KafkaVersion  = "4.4.0"
	MirrorVersion = "4.3.2"
)

//go:embed pom.xml
var pom []byte

// KafkaClassPath gives the class path of Kafka's broker, clients, tools, Streams
// and Connect.
func KafkaClassPath(t T) string {
	t.Helper()
	return mavenJars(t, "kafka", KafkaVersion)
}

// MirrorClassPath gives the class path of MirrorMaker 2.
func MirrorClassPath(t T) string {
	t.Helper()
	return mavenJars(t, "mirror", MirrorVersion)
}

func mavenJars(t T, profile, version string) string {
	t.Helper()
	dir := cached(t, profile+"-"+version+"-"+digest(pom), func(dir string) error {
		file := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(file, pom, 0o644); err != nil {
			return err
		}
		return run("", "mvn", "--quiet", "--batch-mode", "--file", file, "-P", profile,
			"-Dkafka.version="+version, "-DoutputDirectory="+dir,
			"-Dmaven.repo.local="+filepath.Join(filepath.Dir(dir), "maven-"+profile),
			"dependency:copy-dependencies")
	})
	return filepath.Join(dir, "*")
}

// ConsulPath gives the consul on PATH, else conda-forge's.
func ConsulPath(t T) string {
	t.Helper()
	if path, err := exec.LookPath("consul"); err == nil {
		return path
	}
	return CondaProgram(t, "consul", "consul")
}

// KcatPath gives the kcat on PATH, else Debian's.
func KcatPath(t T) string {
	t.Helper()
	return DebianProgram(t, "kcat", "kcat")
}

// CondaProgram installs a package of conda-forge with micromamba, and gives the
// path of one of its programs.
func CondaProgram(t T, pkg, program string) string {
	t.Helper()
	dir := cached(t, "conda-"+pkg, func(dir string) error {
		return run("", "micromamba", "create", "--yes", "--quiet", "--root-prefix", filepath.Join(dir, "root"),
			"--prefix", filepath.Join(dir, "env"), "--channel", "conda-forge", pkg)
	})
	return filepath.Join(dir, "env", "bin", program)
}

// DebianProgram gives the program on PATH. If there is none, it unpacks the
// package and the libraries that the machine lacks into the cache, which needs no
// privileges and leaves the system as it is.
func DebianProgram(t T, pkg, program string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	dir := cached(t, "debian-"+pkg, func(dir string) error { return unpackDebian(dir, "usr/bin/"+program, pkg) })
	return filepath.Join(dir, program)
}

// unpackDebian leaves a script in dir that runs the program, which is a path in the packages.
func unpackDebian(dir, program string, packages ...string) error {
	lists, archives := filepath.Join(dir, "lists"), filepath.Join(dir, "archives")
	for _, d := range []string{lists, archives} {
		if err := os.MkdirAll(filepath.Join(d, "partial"), 0o755); err != nil {
			return err
		}
	}
	// The locks guard the system's package database, which is only read.
	apt := []string{"-qq", "-o", "Debug::NoLocking=1", "-o", "Dir::State::Lists=" + lists, "-o", "Dir::Cache=" + dir}
	if err := run("", "apt-get", append(apt, "update")...); err != nil {
		return err
	}
	if err := run("", "apt-get", slices.Concat(apt, []string{"install", "--download-only", "--reinstall", "--no-install-recommends"}, packages)...); err != nil {
		return err
	}
	files, err := os.ReadDir(archives)
	if err != nil {
		return err
	}
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".deb" {
			if err := run(archives, "dpkg-deb", "--extract", file.Name(), dir); err != nil {
				return err
			}
		}
	}
	script := `#!/bin/sh
here=$(dirname "$0")
for lib in "$here"/usr/lib/*-linux-* "$here"/usr/lib/*-linux-*/pulseaudio "$here"/lib/*-linux-*; do
	LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
export LD_LIBRARY_PATH
exec "$here/` + program + `" "$@"
`
	return os.WriteFile(filepath.Join(dir, filepath.Base(program)), []byte(script), 0o755)
}

// TroupePath gives the troupe binary, built once from this checkout. RIG_TROUPE
// names another, such as one built with the race detector.
func TroupePath(t T) string {
	t.Helper()
	if path := os.Getenv("RIG_TROUPE"); path != "" {
		return path
	}
	path, err := buildTroupe()
	Check(t, err)
	return path
}

var buildTroupe = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	return build(root, "./cmd/troupe", "troupe")
})

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository with go env: %w", err)
	}
	file := strings.TrimSpace(string(out))
	if filepath.Base(file) != "go.mod" {
		return "", errors.New("run this from inside the repository")
	}
	return filepath.Dir(file), nil
})

// cached gives a folder of the cache, which fill fills if no process has done so
// yet. A fill that failed or was killed is started again from nothing.
func cached(t T, name string, fill func(dir string) error) string {
	t.Helper()
	cache := os.Getenv("RIG_CACHE")
	if cache == "" {
		root, err := moduleRoot()
		Check(t, err)
		cache = filepath.Join(root, ".cache")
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
