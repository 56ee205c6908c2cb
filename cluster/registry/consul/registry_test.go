package consul

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/messages/registry"
)

// The tests against a real Consul are in testkit/interop/registry.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestClusterNameCannotReachOtherKeys(t *testing.T) {
	for _, name := range []string{"a/b", "..", "a b", "a?recurse", strings.Repeat("a", 64)} {
		if _, err := Connect(Config{Cluster: name}); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestWatchAsksAgainWhenOneQueryHangs(t *testing.T) {
	var queries atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if queries.Add(1) == 1 {
			<-r.Context().Done()
			return
		}
		w.Header().Set("X-Consul-Index", "7")
		w.Header().Set("X-Consul-LastContact", "0")
		w.WriteHeader(http.StatusNotFound)
	}))
	defer server.Close()
	r, err := Connect(Config{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	states := make(chan registry.State, 8)
	r.Watch(func(state registry.State) { states <- state })
	if state := <-states; state.Err != nil {
		t.Errorf("one lost query counted as an outage: %v", state.Err)
	}
}

func TestEveryCallIsAnsweredWhenConsulHangs(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer server.Close()
	r, err := Connect(Config{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	r.Join(registry.Member{Node: 1})
	answers := make(chan error, 8)
	call := func() {
		r.Read(func(_ registry.MetadataLog, err error) { answers <- err })
		r.Members(func(_ []registry.Member, err error) { answers <- err })
		r.Append(registry.Commit{}, func(err error) { answers <- err })
		r.SetRestore(registry.RestoreOrder{}, func(err error) { answers <- err })
	}
	call()
	r.Close()
	call()
	if len(answers) != cap(answers) {
		t.Fatalf("%d answers", len(answers))
	}
	for range cap(answers) {
		if <-answers == nil {
			t.Error("a call succeeded")
		}
	}
}
