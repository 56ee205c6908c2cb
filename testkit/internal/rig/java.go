package rig

import (
	"os"
	"path/filepath"
	"slices"
)

// quickJVM trades peak speed for start-up time and memory.
var quickJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"}

// productionJVM is what Kafka's own start script passes.
var productionJVM = []string{
	"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
	"-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

// Java gives the command that runs a class on a JVM that starts quickly and logs
// warnings to standard error. Pass it to [Output], [Exec] or [NewProcess].
func Java(classPath, class string, args ...string) []string {
	return java(quickJVM, classPath, class, args...)
}

func java(flags []string, classPath, class string, args ...string) []string {
	return slices.Concat([]string{"java"}, flags, []string{
		"-Djava.awt.headless=true", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath, class,
	}, args)
}

// Tool gives the command for one of Kafka's tools. The class is named from
// org.apache.kafka.tools on, as in "TopicCommand" or "consumer.ConsoleConsumer".
func Tool(t T, class string, args ...string) []string {
	t.Helper()
	return Java(KafkaClassPath(t), "org.apache.kafka.tools."+class, args...)
}

// CompileJava compiles source files against Kafka's jars, unless the cache has the
// result, and gives the class path that runs them.
func CompileJava(t T, files ...string) string {
	t.Helper()
	jars := KafkaClassPath(t)
	inputs := []byte(jars)
	for _, file := range files {
		source, err := os.ReadFile(file)
		Check(t, err)
		inputs = append(inputs, source...)
	}
	dir := cached(t, "classes-"+digest(inputs), func(dir string) error {
		return run("", "javac", append([]string{"-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-encoding", "UTF-8", "-cp", jars, "-d", dir}, files...)...)
	})
	return dir + string(filepath.ListSeparator) + jars
}
