package consul

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe-mq/troupe/messages/registry"
)

// hang is the status of a Consul that never answers.
const hang = 0

// fakeConsul is an empty Consul on a fake clock, which can be made to fail.
type fakeConsul struct {
	mu       sync.Mutex
	status   int
	requests int
	// token is that of the last request.
	token string
	// outage is the first error in a state since the status last changed, and latest the last state's.
	outage, latest error
}

func (f *fakeConsul) RoundTrip(request *http.Request) (*http.Response, error) {
	f.mu.Lock()
	f.requests++
	f.token = request.Header.Get("X-Consul-Token")
	status := f.status
	f.mu.Unlock()
	switch {
	case status == hang:
		<-request.Context().Done()
	case status == http.StatusNotFound && request.URL.Query().Has("index"):
		pause(request.Context(), watchWait, nil)
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	w := httptest.NewRecorder()
	w.Header().Set("X-Consul-Index", "7")
	w.Header().Set("X-Consul-LastContact", "0")
	w.WriteHeader(status)
	return w.Result(), nil
}

// answer gives every request one status for a while.
func (f *fakeConsul) answer(status int, d time.Duration) (requests int, outage, latest error) {
	f.mu.Lock()
	f.status, f.requests, f.outage = status, 0, nil
	f.mu.Unlock()
	time.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests, f.outage, f.latest
}

func watchFake(t *testing.T) (*Registry, *fakeConsul) {
	r, err := Connect(Config{Address: "127.0.0.1:1"})
	if err != nil {
		t.Fatal(err)
	}
	f := &fakeConsul{status: http.StatusNotFound}
	r.transport.next = f
	t.Cleanup(r.Close)
	r.Watch(func(state registry.State) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.latest = state.Err
		if f.outage == nil {
			f.outage = state.Err
		}
	})
	_, _, _ = f.answer(http.StatusNotFound, 2500*time.Millisecond)
	return r, f
}

func TestTheTokenFileIsDecodedAlikeAtTheStartAndAfterADenial(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", file)
	write := func(text string) {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const latin1 = "caf\xe9\n"
	for _, text := range []string{"ab\n", "\ufeffab\r\n", "\xff\xfea\x00b\x00\n\x00", "\xfe\xff\x00a\x00b"} {
		synctest.Test(t, func(t *testing.T) {
			write(text)
			_, f := watchFake(t)
			expect := func(when, want string) {
				f.mu.Lock()
				defer f.mu.Unlock()
				if f.token != want {
					t.Errorf("with %q, the token %s is %q, want %q", text, when, f.token, want)
				}
			}
			expect("at the start", "ab")
			for _, next := range []struct{ file, token string }{{"other", "other"}, {latin1, "other"}, {text, "ab"}} {
				write(next.file)
				_, _, _ = f.answer(http.StatusForbidden, time.Minute)
				expect("after a denial", next.token)
			}
		})
	}
	write(latin1)
	if _, err := Connect(Config{Address: "127.0.0.1:1"}); err == nil || !strings.Contains(err.Error(), file+": line 1 is not valid UTF-8") {
		t.Errorf("a token file in Latin-1 gave: %v", err)
	}
}

func TestOnlyLastingFailuresAreAnOutage(t *testing.T) {
	for status, advice := range map[int]string{
		hang:                           "lost their quorum",
		http.StatusInternalServerError: "lost their quorum",
		http.StatusForbidden:           "CONSUL_HTTP_TOKEN",
		http.StatusTooManyRequests:     "rate limits",
		http.StatusServiceUnavailable:  "rate limits",
	} {
		synctest.Test(t, func(t *testing.T) {
			_, f := watchFake(t)
			// The spell must not end at the very instant at which a query times out and the next is sent.
			_, during, _ := f.answer(status, 1400*time.Millisecond)
			if _, after, _ := f.answer(http.StatusNotFound, 5*time.Second); during != nil || after != nil {
				t.Errorf("a short spell of status %d counted as an outage: %v, %v", status, during, after)
			}
			if _, err, _ := f.answer(status, 5100*time.Millisecond); err == nil || !strings.Contains(err.Error(), advice) {
				t.Errorf("after 5 s of status %d, the state says: %v", status, err)
			}
			if requests, _, _ := f.answer(status, time.Minute); requests > 80 {
				t.Errorf("%d requests in a minute of status %d", requests, status)
			}
			if _, _, err := f.answer(http.StatusNotFound, longestDelay+time.Millisecond); err != nil && status != hang {
				t.Errorf("a second after the end of status %d, the state says: %v", status, err)
			}
		})
	}
}

func TestARateLimitSlowsACallerThatRetriesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, f := watchFake(t)
		_, _, _ = f.answer(http.StatusTooManyRequests, 0)
		began, answered := time.Now(), make(chan error)
		for range 20 {
			r.SetRestore(registry.RestoreOrder{}, func(err error) { answered <- err })
			if err := <-answered; !limited(err) {
				t.Fatal(err)
			}
		}
		if took := time.Since(began); took < 10*longestDelay {
			t.Errorf("20 refused writes took %v", took)
		}
	})
}
