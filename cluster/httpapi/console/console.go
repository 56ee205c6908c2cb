// Package console serves the web console and the JSON behind it, under /api/v1/.
//
// Any broker answers for the whole cluster. Records, groups, settings and writes are
// Kafka requests, relayed to the right broker as the signed-in user, so the same
// access rules apply as to any client. The rest comes from the metadata and from each broker's status,
// and is filtered here by the same ACLs.
//
// The routes and the shapes of their answers are stable: docs/console.md has them.
// This package is the broker's own and may change in any release.
package console

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/cluster/httpapi/signin"
)

const (
	apiRoot = "/api/v1/"
	// callTimeout bounds a call of the API, from its arrival to its answer.
	callTimeout = 8 * time.Second
	// maxCalls are served at once, and maxReads of records beside them. Others wait.
	maxCalls, maxReads = 16, 2
	// maxBody has room for a record of the default max.message.bytes in base64.
	maxBody, maxSignInBody = 2 << 20, 8 << 10
)

// console holds what the calls of the API share.
type console struct {
	authenticator *signin.Authenticator
	// These semaphores count the calls that are being served.
	calls, reads chan struct{}
}

type handler func(*call) (any, error)

// endpoint is one method of a route.
type endpoint struct {
	serve handler
	// parameters are all that its query may have.
	parameters []string
	// public endpoints need no sign-in. paged ones give a [list].
	public, paged, readsRecords bool
}

type methods map[string]endpoint

func paged(serve handler, filters ...string) endpoint {
	return endpoint{serve: serve, paged: true, parameters: append([]string{"after", "limit"}, filters...)}
}

// with gives a handler that first looks up the topic or the group that the path names.
func with[T any](find func(*call) (T, error), serve func(*call, T) (any, error)) handler {
	return func(c *call) (any, error) {
		found, err := find(c)
		if err != nil {
			return nil, err
		}
		return serve(c, found)
	}
}

var api = map[string]methods{
	"session": {
		http.MethodGet:    {serve: describeSession, public: true},
		http.MethodPost:   {serve: startSession, public: true},
		http.MethodDelete: {serve: endSession, public: true},
	},
	"cluster":                   {http.MethodGet: {serve: describeCluster}},
	"topics":                    {http.MethodGet: paged(listTopics, "search", "internal", "unhealthy"), http.MethodPost: {serve: createTopic}},
	"topics/{topic}":            {http.MethodGet: {serve: with(findTopic, describeTopic)}},
	"topics/{topic}/settings":   {http.MethodGet: {serve: with(findTopic, listSettings)}},
	"topics/{topic}/partitions": {http.MethodGet: paged(with(findTopic, listPartitions))},
	"topics/{topic}/records": {
		http.MethodGet:  {serve: with(findReadableTopic, listRecords), readsRecords: true, parameters: []string{"partition", "offset", "time", "after", "before", "limit", "committed"}},
		http.MethodPost: {serve: with(findTopic, sendRecord)},
	},
	"topics/{topic}/partitions/{partition}/records/{offset}": {http.MethodGet: {serve: with(findReadableTopic, describeRecord), readsRecords: true}},

	"groups":                    {http.MethodGet: paged(listGroups, "search")},
	"groups/{group}":            {http.MethodGet: {serve: with(findGroup, describeGroup)}},
	"groups/{group}/members":    {http.MethodGet: paged(with(findGroup, listMembers))},
	"groups/{group}/partitions": {http.MethodGet: paged(with(findGroup, listProgress))},
	"moves":                     {http.MethodGet: paged(listMoves)},
	"brokers/{broker}/actors":   {http.MethodGet: paged(listActors, "search", "kind", "troubled")},
}

// New gives the handler of the pages and the API. It starts no goroutine.
func New(authenticator *signin.Authenticator) http.Handler {
	c, routes := &console{authenticator, make(chan struct{}, maxCalls), make(chan struct{}, maxReads)}, http.NewServeMux()
	for path, route := range api {
		routes.Handle(apiRoot+path, apierror.Handler(func(w http.ResponseWriter, r *http.Request) error { return c.serve(w, r, route) }))
	}
	routes.Handle("/api/", apierror.Handler(func(http.ResponseWriter, *http.Request) error {
		return apierror.NotFound.New("There is no such route. The API starts at %scluster and %[1]stopics.", apiRoot)
	}))
	routes.HandleFunc("GET /{$}", servePage)
	routes.HandleFunc("GET /static/{file...}", servePage)
	return routes
}

func (c *console) serve(w http.ResponseWriter, r *http.Request, route methods) error {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	e, served := route[method]
	if !served {
		allowed := strings.Join(slices.Sorted(maps.Keys(route)), ", ")
		w.Header().Set("Allow", allowed)
		return apierror.MethodNotAllowed.New("This route takes %s.", allowed)
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	caller, err := c.authenticator.Caller(w, r)
	if err == nil && !e.public {
		err = caller.Identify()
	}
	if err != nil {
		return err
	}
	call := &call{Caller: caller, ctx: ctx, r: r, limit: defaultLimit, status: http.StatusOK}
	if err := call.parseQuery(e); err != nil {
		return err
	}
	// The body is read before a slot is taken, so a caller that stalls holds none.
	if method == http.MethodPost {
		if call.body, err = readBody(w, r, e.public); err != nil {
			return err
		}
	}
	if !e.public {
		slots := c.calls
		if e.readsRecords {
			slots = c.reads
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return apierror.Unavailable.New("This broker's console is busy with other calls.")
		}
	}
	answer, err := e.serve(call)
	if err == nil {
		apierror.WriteJSON(w, call.status, answer)
	}
	return err
}

func readBody(w http.ResponseWriter, r *http.Request, public bool) ([]byte, error) {
	// No form can send this type, and a script of another site would need a CORS preflight.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return nil, apierror.NotJSON.New("Send JSON, with the header Content-Type: application/json.")
	}
	most := int64(maxBody)
	if public {
		most = maxSignInBody
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, most))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, apierror.TooLarge.New("The body may have %d bytes at most.", most)
	} else if err != nil {
		return nil, apierror.Invalid.New("The body could not be read: %v.", err)
	}
	return body, nil
}

//go:embed web
var web embed.FS

// contentTypes does not come from the system, whose table can be wrong about scripts.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// servePage needs no sign-in: the files are the same for every broker, and hold no data.
func servePage(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := web.ReadFile("web/" + name)
	if err != nil || name == "index.html" && r.URL.Path != "/" {
		http.NotFound(w, r)
		return
	}
	sum := sha256.Sum256(content)
	w.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum[:12]))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
