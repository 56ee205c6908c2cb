package consul

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/messages"
)

// The tests against a real Consul are in testkit/control.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestClusterNameCannotReachOtherKeys(t *testing.T) {
	for _, name := range []string{"a/b", "..", "a b", "a?recurse", strings.Repeat("a", 64)} {
		if _, err := Connect(Config{Cluster: name}); err == nil {
			t.Errorf("%q was accepted", name)
		}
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
	r.Join(messages.Member{Node: 1})
	answers := make(chan error, 8)
	call := func() {
		r.Read(func(_ messages.MetadataLog, err error) { answers <- err })
		r.Members(func(_ []messages.Member, err error) { answers <- err })
		r.Append(messages.Commit{}, func(err error) { answers <- err })
		r.SetRestore(messages.RestoreOrder{}, func(err error) { answers <- err })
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
