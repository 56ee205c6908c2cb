//go:build long

package ecosystem

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const workerProperties = `
bootstrap.servers=%s
listeners=http://%s
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
exactly.once.source.support=enabled
consumer.isolation.level=read_committed
consumer.session.timeout.ms=6000
scheduled.rebalance.max.delay.ms=0
offset.flush.interval.ms=500
plugin.discovery=service_load
`

// The source writes in transactions, so the topic has each number once. The sink
// promises only to miss none.
func TestConnectMovesEveryRecordAcrossARestart(t *testing.T) {
	const total = 60000
	c, rest := startTroupe(t), rig.FreeAddr(t)
	c.CreateTopic("numbers", 3, 3)
	worker := rig.NewProcess(t, "worker", rig.Java(connectors(t), "org.apache.kafka.connect.cli.ConnectDistributed",
		writeFile(t, "worker.properties", fmt.Sprintf(workerProperties, c.Bootstrap(), rest)))...)
	worker.Launch()

	out := writeFile(t, "out.txt", "")
	for _, config := range []map[string]string{
		{"name": "sink", "connector.class": "Numbers$Sink", "file": out, "topics": "numbers"},
		{"name": "source", "connector.class": "Numbers$Source", "limit": fmt.Sprint(total), "exactly.once.support": "required"},
	} {
		worker.Await("the "+config["name"]+" to be accepted", func() error { return put(t, "http://"+rest+"/connectors/"+config["name"]+"/config", config) })
	}
	var read []string
	reader := connect(t, c, kgo.ConsumeTopics("numbers"))
	readTo := func(n int) {
		pollUntil(t, reader, fmt.Sprint(n, " numbers"), func(r *kgo.Record) { read = append(read, string(r.Value)) }, func() bool { return len(read) >= n })
	}

	readTo(total / 3)
	worker.Kill()
	for _, b := range c.Brokers {
		rig.Check(t, b.Stop())
	}
	t.Logf("the worker was killed, and the brokers stopped, with %d of %d read", len(read), total)
	c.Start()
	worker.Launch()

	want := numbered(0, total)
	readTo(total)
	wantEqual(t, "the topic", slices.Sorted(slices.Values(read)), want)
	worker.Await("the sink to have every line", func() error {
		written, err := os.ReadFile(out)
		have := map[string]bool{}
		for line := range strings.Lines(string(written)) {
			have[strings.TrimSpace(line)] = true
		}
		if i := slices.IndexFunc(want, func(line string) bool { return !have[line] }); i >= 0 {
			return errors.Join(err, fmt.Errorf("it lacks %s", want[i]))
		}
		return nil
	})
}

// connectors gives a class path on which a worker finds those of testdata/Numbers.java.
func connectors(t *testing.T) string {
	dir := t.TempDir()
	services := filepath.Join(dir, "META-INF", "services")
	rig.Check(t, os.MkdirAll(services, 0o700))
	for kind, class := range map[string]string{"source.SourceConnector": "Numbers$Source", "sink.SinkConnector": "Numbers$Sink"} {
		rig.Check(t, os.WriteFile(filepath.Join(services, "org.apache.kafka.connect."+kind), []byte(class), 0o600))
	}
	return dir + string(filepath.ListSeparator) + rig.CompileJava(t, "testdata/Numbers.java")
}

func put(t *testing.T, url string, value any) error {
	body, err := json.Marshal(value)
	rig.Check(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, bytes.NewReader(body))
	rig.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return errors.Join(err, response.Body.Close())
}
