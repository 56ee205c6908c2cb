package discovery_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/discovery"
)

// agent answers as a Consul agent does, with the entries that it is given.
func agent(entries func() string) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/health/service/troupe" || !r.URL.Query().Has("passing") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintf(w, "[%s]", entries())
	}))
}

func entry(cluster, host string, port int) string {
	return fmt.Sprintf(`{"Node":{"Address":"127.0.0.9"},"Service":{"Address":%q,"Port":%d,"Meta":{"cluster":%q}}}`, host, port, cluster)
}

func ExampleNewConsul() {
	server := agent(func() string { return entry("main", "127.0.0.1", 19092) })
	defer server.Close()

	consul, err := discovery.NewConsul(discovery.ConsulConfig{Address: server.URL})
	if err != nil {
		log.Panic(err)
	}
	c, err := client.New(client.Config{Discovery: consul})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(consul.Brokers(context.Background()))
	fmt.Println(c.Close(context.Background()))
	// Output:
	// [127.0.0.1:19092] <nil>
	// <nil>
}

func TestBrokersStayWithinOneCluster(t *testing.T) {
	var entries atomic.Value
	server := agent(func() string { return entries.Load().(string) })
	defer server.Close()
	consul, err := discovery.NewConsul(discovery.ConsulConfig{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	a, b := entry("a", "::1", 1)+","+entry("a", "", 2), entry("b", "127.0.0.1", 3)
	ofA := []string{"[::1]:1", "127.0.0.9:2"}
	for _, step := range []struct {
		entries, problem string
		want             []string
	}{
		{entries: "null,{}", problem: "no healthy broker"},
		{entries: a + "," + b, problem: "name one"},
		{entries: a, want: ofA},
		{entries: a + "," + b, want: ofA},
		{entries: a + "," + a, want: ofA},
		{entries: b, problem: `of cluster "a"`},
		{entries: "{", problem: "asking Consul"},
	} {
		entries.Store(step.entries)
		got, err := consul.Brokers(t.Context())
		if !slices.Equal(got, step.want) || !strings.Contains(fmt.Sprint(err), step.problem) {
			t.Errorf("with %s: got %v, %v; want %v, %q", step.entries, got, err, step.want, step.problem)
		}
	}
}

func TestTokenFileIsReadAgain(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", file)
	write := func(token string) {
		if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Consul-Token") == "new" {
			fmt.Fprintf(w, "[%s]", entry("main", "127.0.0.1", 19092))
		}
	}))
	defer server.Close()
	write("old")
	consul, err := discovery.NewConsul(discovery.ConsulConfig{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{"new", "\ufeffnew\r\n", "\xff\xfen\x00e\x00w\x00"} {
		write(saved)
		if _, err := consul.Brokers(t.Context()); err != nil {
			t.Errorf("with %q: %v", saved, err)
		}
	}
}
