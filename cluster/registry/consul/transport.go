package consul

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/textfile"
)

// maxErrorBytes bounds how much of a refusal's text goes into an error.
const maxErrorBytes = 512

// transport carries every request to Consul. It holds requests back after a rate limit,
// and reads the token file again after a denial. It gives such answers as an
// [api.StatusError], since some calls of Consul's client would lose their status.
type transport struct {
	next      http.RoundTripper
	tokenFile string
	log       *slog.Logger

	mu    sync.Mutex
	token string
	// Consul limits reads and writes separately.
	reads, writes throttle
}

// throttle is the pause that a rate limit has imposed.
type throttle struct {
	delay retryDelay
	until time.Time
	cause error
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	limit := &t.writes
	if request.Method == http.MethodGet {
		limit = &t.reads
	}
	t.mu.Lock()
	wait, cause := time.Until(limit.until), limit.cause
	t.mu.Unlock()
	if wait > 0 && !pause(request.Context(), wait, nil) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, cause
	}
	if token := t.currentToken(); token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("X-Consul-Token", token)
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	code := response.StatusCode
	if code != http.StatusForbidden && code != http.StatusTooManyRequests && code < http.StatusInternalServerError {
		t.mu.Lock()
		defer t.mu.Unlock()
		*limit = throttle{}
		return response, nil
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // The status says enough without it.
	_ = response.Body.Close()
	refusal := api.StatusError{Code: code, Body: strings.TrimSpace(string(text))}
	switch {
	case denied(refusal):
		t.readToken()
	case limited(refusal):
		t.mu.Lock()
		defer t.mu.Unlock()
		limit.until, limit.cause = time.Now().Add(limit.delay.next(longestDelay)), refusal
	}
	return nil, refusal
}

func (t *transport) currentToken() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.token
}

// readToken keeps the old token if the file is missing, empty or not valid text, as it
// may be while it is being replaced.
func (t *transport) readToken() {
	if t.tokenFile == "" {
		return
	}
	text, err := textfile.ReadFile(t.tokenFile)
	if err != nil {
		t.log.Debug("could not read Consul's token file", "error", err)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if token := strings.TrimSpace(text); token != "" && token != t.token {
		t.token = token
		t.log.Info("read a new Consul token", "file", t.tokenFile)
	}
}

// CloseIdleConnections is called by [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { (&http.Client{Transport: t.next}).CloseIdleConnections() }

// statusOf gives the HTTP status with which Consul refused, or 0.
func statusOf(err error) int {
	status, _ := errors.AsType[api.StatusError](err)
	return status.Code
}

func denied(err error) bool { return statusOf(err) == http.StatusForbidden }

func limited(err error) bool {
	return statusOf(err) == http.StatusTooManyRequests || statusOf(err) == http.StatusServiceUnavailable
}
