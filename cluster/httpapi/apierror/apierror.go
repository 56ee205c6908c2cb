// Package apierror holds the errors with which the HTTP port refuses a request.
//
// This package is the broker's own and may change in any release.
package apierror

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Error is a refusal, as the caller sees it.
type Error struct {
	Status int `json:"-"`
	// Code is for programs, and stable. Message is for people.
	Code    string `json:"code"`
	Message string `json:"message"`
	// Kafka is the name of the error, if a Kafka request was refused.
	Kafka string `json:"kafka,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Kind is an HTTP status with its [Error.Code].
type Kind struct {
	Status int
	Code   string
}

// These are all the kinds that docs/console.md lists.
var (
	Invalid          = Kind{http.StatusBadRequest, "invalid"}
	Unauthenticated  = Kind{http.StatusUnauthorized, "unauthenticated"}
	Forbidden        = Kind{http.StatusForbidden, "forbidden"}
	UnexpectedHost   = Kind{http.StatusForbidden, "unexpected_host"}
	CrossSite        = Kind{http.StatusForbidden, "cross_site"}
	NotFound         = Kind{http.StatusNotFound, "not_found"}
	MethodNotAllowed = Kind{http.StatusMethodNotAllowed, "method_not_allowed"}
	Exists           = Kind{http.StatusConflict, "exists"}
	TooLarge         = Kind{http.StatusRequestEntityTooLarge, "too_large"}
	NotJSON          = Kind{http.StatusUnsupportedMediaType, "not_json"}
	TooManyGuesses   = Kind{http.StatusTooManyRequests, "too_many_guesses"}
	Internal         = Kind{http.StatusInternalServerError, "internal"}
	Unavailable      = Kind{http.StatusServiceUnavailable, "unavailable"}
)

// New gives an error of the kind. Its message is one or more whole sentences.
func (k Kind) New(format string, args ...any) *Error {
	return &Error{Status: k.Status, Code: k.Code, Message: fmt.Sprintf(format, args...)}
}

// Matches reports whether err is of the kind.
func (k Kind) Matches(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == k.Code
}

// FromKafka gives the error for a code in a Kafka response, or nil for 0.
func FromKafka(code int16, message *string) error {
	if code == 0 {
		return nil
	}
	known := kerr.TypedErrorForCode(code)
	kind, text := Invalid, known.Description
	if message != nil && *message != "" {
		text = *message
	}
	switch {
	case strings.HasSuffix(known.Message, "_AUTHORIZATION_FAILED"):
		kind, text = Forbidden, text+" Ask an administrator for the ACL."
	case known == kerr.GroupIDNotFound:
		kind = NotFound
	case known == kerr.TopicAlreadyExists:
		kind = Exists
	case known == kerr.MessageTooLarge:
		kind = TooLarge
	case known.Retriable || known == kerr.UnknownServerError:
		kind = Unavailable
	}
	return &Error{kind.Status, kind.Code, text, known.Message}
}

// Handler is an [http.Handler] that returns its error. The error is sent in JSON under
// /api/, and elsewhere in plain text.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	e, ok := errors.AsType[*Error](err)
	if !ok {
		e = Internal.New("%v", err)
	}
	// The console's scripts get no challenge, which would open the browser's own dialog over their form.
	if e.Status == http.StatusUnauthorized && r.Header.Get("X-Requested-With") == "" {
		w.Header().Set("WWW-Authenticate", `Basic realm="Troupe", charset="UTF-8"`)
	}
	if strings.HasPrefix(r.URL.Path, "/api/") {
		WriteJSON(w, e.Status, map[string]*Error{"error": e})
	} else {
		http.Error(w, e.Message, e.Status)
	}
}

// WriteJSON sends an answer or an error of the API.
func WriteJSON(w http.ResponseWriter, status int, answer any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// The answers are plain data, so an error means that the caller has gone.
	_ = json.NewEncoder(w).Encode(answer)
}
