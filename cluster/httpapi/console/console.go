// Package console serves the web console and the JSON behind it, under /api/v1/.
//
// Any broker answers for the whole cluster. Records, groups, settings and writes are
// Kafka requests, relayed to the right broker as the signed-in user, so the gateway's
// rules judge them. The rest comes from the metadata and from each broker's status,
// and is filtered here by the same ACLs.
//
// The routes and the shapes of their answers are stable: docs/console.md has them.
// This package is the broker's own and may change in any release.
package console

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/messages/settings"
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

// Config is what a console is made of.
type Config struct {
	// Node gives the broker, or nil until it is ready.
	Node func() *broker.Broker
	// Settings count until then.
	Settings *settings.Broker
	// Hosts are the broker's own names, which a request's Host header may have.
	Hosts  []string
	Logger *slog.Logger
}

// Console is an [http.Handler] for the pages and the API. It holds no goroutine.
type Console struct {
	config   Config
	routes   *http.ServeMux
	sessions sessions
	guesses  guesses
	// Each holds a token for a call that is being served.
	calls, reads chan struct{}
}

// endpoint is one method of a route.
type endpoint struct {
	serve func(*call) (any, error)
	// parameters are all that its query may have.
	parameters []string
	// open endpoints need no sign-in, and heavy ones read records.
	open, heavy bool
}

type methods map[string]endpoint

func get(serve func(*call) (any, error), parameters ...string) methods {
	return methods{http.MethodGet: {serve: serve, parameters: parameters}}
}

func (c *Console) api() map[string]methods {
	return map[string]methods{
		"session": {
			http.MethodGet:    {serve: c.describeSession, open: true},
			http.MethodPost:   {serve: c.startSession, open: true},
			http.MethodDelete: {serve: c.endSession, open: true},
		},
		"cluster": get(describeCluster),
		"topics": {
			http.MethodGet:  {serve: listTopics, parameters: []string{"after", "limit", "search", "internal", "unhealthy"}},
			http.MethodPost: {serve: createTopic},
		},
		"topics/{topic}":            get(describeTopic),
		"topics/{topic}/settings":   get(listSettings),
		"topics/{topic}/partitions": get(listPartitions, "after", "limit"),
		"topics/{topic}/records": {
			http.MethodGet:  {serve: listRecords, heavy: true, parameters: []string{"partition", "offset", "time", "after", "before", "limit", "committed"}},
			http.MethodPost: {serve: sendRecord},
		},
		"topics/{topic}/partitions/{partition}/records/{offset}": {http.MethodGet: {serve: describeRecord, heavy: true}},
		"groups":                    get(listGroups, "after", "limit", "search"),
		"groups/{group}":            get(describeGroup),
		"groups/{group}/members":    get(listMembers, "after", "limit"),
		"groups/{group}/partitions": get(listProgress, "after", "limit"),
		"moves":                     get(listMoves, "after", "limit"),
		"brokers/{broker}/actors":   get(listActors, "after", "limit", "search", "kind", "troubled"),
	}
}

// New makes a console.
func New(config Config) *Console {
	c := &Console{config: config, routes: http.NewServeMux(), calls: make(chan struct{}, maxCalls), reads: make(chan struct{}, maxReads)}
	for path, route := range c.api() {
		c.routes.HandleFunc(apiRoot+path, func(w http.ResponseWriter, r *http.Request) {
			if err := c.serve(w, r, route); err != nil {
				refuse(w, r, err)
			}
		})
	}
	c.routes.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, r, notFound("There is no such route. The API starts at %scluster and %[1]stopics.", apiRoot))
	})
	c.routes.HandleFunc("GET /{$}", servePage)
	c.routes.HandleFunc("GET /static/{file...}", servePage)
	return c
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := c.screen(w, r); err != nil {
		refuse(w, r, err)
		return
	}
	c.routes.ServeHTTP(w, r)
}

// Protect puts another handler of the HTTP port behind the console's guards. Where
// ACLs are in force, the caller must be allowed that operation on the cluster.
func (c *Console) Protect(op kmsg.ACLOperation, next http.Handler) http.Handler {
	admit := func(w http.ResponseWriter, r *http.Request) error {
		if err := c.screen(w, r); err != nil || !c.settings().Access.Enforced {
			return err
		}
		ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
		defer cancel()
		call, err := c.begin(ctx, w, r, false)
		if err != nil {
			return err
		}
		return call.needCluster(op)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := admit(w, r); err != nil {
			refuse(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (c *Console) settings() *settings.Broker {
	if n := c.config.Node(); n != nil {
		return n.View().Settings
	}
	return c.config.Settings
}

// begin finds out who calls, unless the endpoint is open to strangers.
func (c *Console) begin(ctx context.Context, w http.ResponseWriter, r *http.Request, open bool) (*call, error) {
	n := c.config.Node()
	if n == nil {
		return nil, unavailable("This broker is still starting.")
	}
	call := &call{ctx: ctx, w: w, r: r, node: n, view: n.View(), address: addressOf(r), status: http.StatusOK}
	if open {
		return call, nil
	}
	var err error
	if call.principal, err = c.identify(call); err != nil {
		return nil, err
	}
	call.rights = auth.For(call.view, call.principal, call.address.String())
	return call, nil
}

func (c *Console) serve(w http.ResponseWriter, r *http.Request, route methods) error {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	e, served := route[method]
	if !served {
		allowed := strings.Join(slices.Sorted(maps.Keys(route)), ", ")
		w.Header().Set("Allow", allowed)
		return problemf(http.StatusMethodNotAllowed, "method_not_allowed", "This route takes %s.", allowed)
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	call, err := c.begin(ctx, w, r, e.open)
	if err != nil {
		return err
	}
	if err := call.parseQuery(e.parameters); err != nil {
		return err
	}
	// The body is read before a turn is taken, so a caller that stalls holds none.
	if method == http.MethodPost {
		if call.body, err = readBody(w, r, e.open); err != nil {
			return err
		}
	}
	if !e.open {
		turns := c.calls
		if e.heavy {
			turns = c.reads
		}
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return unavailable("This broker's console is busy with other calls.")
		}
	}
	answer, err := e.serve(call)
	if err == nil {
		writeJSON(w, call.status, answer)
	}
	return err
}

func readBody(w http.ResponseWriter, r *http.Request, stranger bool) ([]byte, error) {
	// No form can send this type, nor any script of another site without asking first.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return nil, problemf(http.StatusUnsupportedMediaType, "not_json", "Send JSON, with the header Content-Type: application/json.")
	}
	most := int64(maxBody)
	if stranger {
		most = maxSignInBody
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, most))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, problemf(http.StatusRequestEntityTooLarge, "too_large", "The body may have %d bytes at most.", most)
	} else if err != nil {
		return nil, invalid("The body could not be read: %v.", err)
	}
	return body, nil
}
