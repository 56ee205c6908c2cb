package console_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newCluster(t *testing.T, options ...testkit.Option) *testkit.Cluster {
	t.Helper()
	t.Parallel()
	return testkit.NewCluster(t, append(options, testkit.HTTP(), testkit.Logger(slog.New(slog.DiscardHandler)),
		testkit.Setting("balancer.enable", "false"), testkit.Setting("broker.session.timeout.ms", "20000"))...)
}

func connect(t *testing.T, cluster *testkit.Cluster, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(cluster.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10 * time.Millisecond),
	}, options...)...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// caller calls one broker's HTTP port.
type caller struct {
	t      *testing.T
	url    string
	client *http.Client
	// headers are names and values in turn.
	headers []string
}

func newCaller(t *testing.T, cluster *testkit.Cluster, broker int32) caller {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: cluster.TLSConfig()}}
	t.Cleanup(client.CloseIdleConnections)
	return caller{t: t, url: cluster.Broker(broker).URL(), client: client}
}

func (c caller) with(headers ...string) caller {
	c.headers = append(append([]string{}, c.headers...), headers...)
	return c
}

func (c caller) as(user, password string) caller {
	r := http.Request{Header: http.Header{}}
	r.SetBasicAuth(user, password)
	return c.with("Authorization", r.Header.Get("Authorization"))
}

type answer struct {
	t       *testing.T
	request string
	status  int
	header  http.Header
	body    string
}

// do takes a path under /api/v1/, unless it starts with a slash.
func (c caller) do(method, path, body string) answer {
	c.t.Helper()
	if !strings.HasPrefix(path, "/") {
		path = "/api/v1/" + path
	}
	r, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	check(c.t, err)
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(c.headers); i += 2 {
		r.Header.Set(c.headers[i], c.headers[i+1])
		if c.headers[i] == "Host" {
			r.Host = c.headers[i+1]
		}
	}
	response, err := c.client.Do(r)
	check(c.t, err)
	read, err := io.ReadAll(response.Body)
	check(c.t, err)
	check(c.t, response.Body.Close())
	return answer{c.t, method + " " + path, response.StatusCode, response.Header, string(read)}
}

func (c caller) get(path string) answer {
	c.t.Helper()
	return c.do(http.MethodGet, path, "")
}

func (c caller) post(path, body string) answer {
	c.t.Helper()
	return c.do(http.MethodPost, path, body)
}

// at gives the JSON at a path such as "items.0.name". A * stands for each item of a list.
func (a answer) at(path string) string {
	var value any
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		return "not JSON"
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	check(a.t, encoder.Encode(walk(value, strings.Split(path, "."))))
	return strings.TrimSpace(out.String())
}

func walk(value any, path []string) any {
	if len(path) == 0 {
		return value
	}
	switch v := value.(type) {
	case map[string]any:
		if field, found := v[path[0]]; found {
			return walk(field, path[1:])
		}
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i < len(v) {
			return walk(v[i], path[1:])
		} else if path[0] == "*" {
			all := []any{}
			for _, item := range v {
				all = append(all, walk(item, path[1:]))
			}
			return all
		}
	}
	return "absent"
}

func (a answer) text(path string) string { return strings.Trim(a.at(path), `"`) }

// differs compares the status, and the JSON at some paths: paths and values in turn.
func (a answer) differs(status int, fields ...string) error {
	if a.status != status {
		return fmt.Errorf("%s: got %d, want %d: %.400s", a.request, a.status, status, a.body)
	}
	for i := 0; i < len(fields); i += 2 {
		if got := a.at(fields[i]); got != fields[i+1] {
			return fmt.Errorf("%s: %s is %.400s, want %.400s", a.request, fields[i], got, fields[i+1])
		}
	}
	return nil
}

func (a answer) want(status int, fields ...string) answer {
	a.t.Helper()
	check(a.t, a.differs(status, fields...))
	return a
}

func (a answer) refused(status int, code, words string) {
	a.t.Helper()
	a.want(status, "error.code", strconv.Quote(code))
	if !strings.Contains(a.at("error.message"), words) {
		a.t.Fatalf("%s: %s does not say %q", a.request, a.at("error.message"), words)
	}
}

// await asks until the answer is as wanted.
func (c caller) await(path string, status int, fields ...string) answer {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	for {
		a := c.get(path)
		err := a.differs(status, fields...)
		if err == nil {
			return a
		}
		select {
		case <-ctx.Done():
			c.t.Fatal(err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
