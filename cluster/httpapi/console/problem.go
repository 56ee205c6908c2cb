package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

// problem is a refusal, as the caller sees it.
type problem struct {
	status int
	// Code is for programs, and stable. Message is for people.
	Code    string `json:"code"`
	Message string `json:"message"`
	// Kafka is the name of the error, if a Kafka request was refused.
	Kafka string `json:"kafka,omitempty"`
}

func (p *problem) Error() string { return p.Message }

func problemf(status int, code, format string, args ...any) *problem {
	return &problem{status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) *problem {
	return problemf(http.StatusBadRequest, "invalid", format, args...)
}

func forbidden(format string, args ...any) *problem {
	return problemf(http.StatusForbidden, "forbidden", format, args...)
}

func notFound(format string, args ...any) *problem {
	return problemf(http.StatusNotFound, "not_found", format, args...)
}

func unavailable(format string, args ...any) *problem {
	return problemf(http.StatusServiceUnavailable, "unavailable", format, args...)
}

// kafkaProblem gives the error for a code in a Kafka response, or nil for 0.
func kafkaProblem(code messages.Code, message *string) error {
	if code == 0 {
		return nil
	}
	known := kerr.TypedErrorForCode(code)
	text := known.Description
	if message != nil && *message != "" {
		text = *message
	}
	p := invalid("%s", text)
	switch {
	case strings.HasSuffix(known.Message, "_AUTHORIZATION_FAILED"):
		p = forbidden("%s Ask an administrator for the ACL.", text)
	case known == kerr.GroupIDNotFound:
		p = notFound("%s", text)
	case known == kerr.TopicAlreadyExists:
		p = problemf(http.StatusConflict, "exists", "%s", text)
	case known == kerr.MessageTooLarge:
		p = problemf(http.StatusRequestEntityTooLarge, "too_large", "%s", text)
	case known.Retriable || known == kerr.UnknownServerError:
		p = unavailable("%s", text)
	}
	p.Kafka = known.Message
	return p
}

func hasStatus(err error, status int) bool {
	p, ok := errors.AsType[*problem](err)
	return ok && p.status == status
}

// refuse answers with an error: in JSON under /api/, and elsewhere in plain text.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	p, ok := errors.AsType[*problem](err)
	if !ok {
		p = problemf(http.StatusInternalServerError, "internal", "%v", err)
	}
	// A challenge would have the browser open its own dialog over the console's form.
	if p.status == http.StatusUnauthorized && r.Header.Get("X-Requested-With") == "" {
		w.Header().Set("WWW-Authenticate", `Basic realm="Troupe", charset="UTF-8"`)
	}
	if strings.HasPrefix(r.URL.Path, "/api/") {
		writeJSON(w, p.status, map[string]*problem{"error": p})
	} else {
		http.Error(w, p.Message, p.status)
	}
}

func writeJSON(w http.ResponseWriter, status int, answer any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// The answers are plain data, so an error means that the caller has gone.
	_ = json.NewEncoder(w).Encode(answer)
}

// wide is a number that may need all its 64 bits. In JSON it is a string, because
// JavaScript and many parsers round a number above 2^53.
type wide int64

func (n wide) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(n), 10), nil }
