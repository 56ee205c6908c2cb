package rig

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"
)

//go:embed spark.xml
var sparkPOM []byte

// SparkClassPath gives the class path of Spark SQL and its Kafka source.
func SparkClassPath(t T) string {
	t.Helper()
	return filepath.Join(cached(t, "spark-"+digest(sparkPOM), func(dir string) error {
		file := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(file, sparkPOM, 0o644); err != nil {
			return err
		}
		return run("", "mvn", "--quiet", "--batch-mode", "--file", file, "-DoutputDirectory="+dir,
			"-Dmaven.repo.local="+filepath.Join(filepath.Dir(dir), "maven-spark"), "dependency:copy-dependencies")
	}), "*")
}

// Python gives the start of a command that runs Python with these packages of PyPI.
func Python(t T, packages ...string) []string {
	t.Helper()
	dir := cached(t, "pypi-"+digest([]byte(strings.Join(packages, " "))), func(dir string) error {
		return run("", "python3", append([]string{"-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", "--target", dir}, packages...)...)
	})
	return []string{"env", "PYTHONPATH=" + dir, "python3"}
}
