package rig

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// The releases that the rig installs. MirrorMaker 2 depends on the internals of its
// own release of Connect, so it has a class path to itself.
const (
	KafkaVersion  = "4.4.0"
	MirrorVersion = "4.3.2"
)

//go:embed pom.xml
var kafkaPOM []byte

//go:embed spark.xml
var sparkPOM []byte

// KafkaClassPath gives the class path of Kafka's broker, clients, tools, Streams
// and Connect.
func KafkaClassPath(t T) string {
	t.Helper()
	return mavenJars(t, "kafka-"+KafkaVersion, kafkaPOM, "-P", "kafka", "-Dkafka.version="+KafkaVersion)
}

// MirrorClassPath gives the class path of MirrorMaker 2.
func MirrorClassPath(t T) string {
	t.Helper()
	return mavenJars(t, "mirror-"+MirrorVersion, kafkaPOM, "-P", "mirror", "-Dkafka.version="+MirrorVersion)
}

// SparkClassPath gives the class path of Spark SQL and its Kafka source.
func SparkClassPath(t T) string {
	t.Helper()
	return mavenJars(t, "spark", sparkPOM)
}

// mavenJars installs the dependencies of a POM, and gives their class path.
func mavenJars(t T, name string, pom []byte, flags ...string) string {
	t.Helper()
	project, _, _ := strings.Cut(name, "-")
	dir := cached(t, name+"-"+digest(pom), func(dir string) error {
		file := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(file, pom, 0o644); err != nil {
			return err
		}
		return run("", "mvn", append(flags, "--quiet", "--batch-mode", "--file", file, "-DoutputDirectory="+dir,
			"-Dmaven.repo.local="+filepath.Join(filepath.Dir(dir), "maven-"+project), "dependency:copy-dependencies")...)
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

// Python gives the start of a command that runs Python with these packages of PyPI.
func Python(t T, packages ...string) []string {
	t.Helper()
	dir := cached(t, "pypi-"+digest([]byte(strings.Join(packages, " "))), func(dir string) error {
		return run("", "python3", append([]string{"-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", "--target", dir}, packages...)...)
	})
	return []string{"env", "PYTHONPATH=" + dir, "python3"}
}

// ChromiumPath gives the Chromium or Chrome on PATH, else Debian's.
func ChromiumPath(t T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	// Debian's /usr/bin/chromium is a script that works only where it is installed.
	dir := cached(t, "debian-chromium", func(dir string) error {
		return unpackDebian(dir, "usr/lib/chromium/chromium", "chromium", "chromium-common")
	})
	return filepath.Join(dir, "chromium")
}
