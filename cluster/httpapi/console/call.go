package console

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// The number of items in a page of a list.
const defaultLimit, maxLimit = 100, 1000

// call is one request to the API.
type call struct {
	ctx  context.Context
	w    http.ResponseWriter
	r    *http.Request
	node *broker.Broker
	// view is the metadata as the call arrived.
	view *metadata.View

	address   netip.Addr
	principal string
	rights    auth.Rights

	query url.Values
	body  []byte
	// status is that of a successful answer.
	status int
}

// flags are the parameters that are true or false.
var flags = []string{"internal", "unhealthy", "committed", "troubled"}

// parseQuery refuses what it does not know, so that a misspelt filter is not taken for none.
func (c *call) parseQuery(known []string) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("The query cannot be read: %v.", err)
	}
	for name, values := range c.query {
		switch {
		case !slices.Contains(known, name) && len(known) == 0:
			return invalid("This route takes no parameters.")
		case !slices.Contains(known, name):
			return invalid("There is no parameter %.60q here. This route takes %s.", name, strings.Join(known, ", "))
		case len(values) > 1:
			return invalid("The parameter %s is given twice.", name)
		case slices.Contains(flags, name) && values[0] != "true" && values[0] != "false":
			return invalid("The parameter %s must be true or false.", name)
		}
	}
	return nil
}

func (c *call) flag(name string) bool { return c.query.Get(name) == "true" }

// matches reports whether a name has the text of the search parameter, in any case.
func (c *call) matches(name string) bool {
	search := c.query.Get("search")
	return search == "" || strings.Contains(strings.ToLower(name), strings.ToLower(search))
}

func parseNumber(name, text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, invalid("The %s must be a whole number from %d to %d, not %.30q.", name, least, most, text)
	}
	return n, nil
}

func (c *call) limit() (int, error) {
	if !c.query.Has("limit") {
		return defaultLimit, nil
	}
	n, err := parseNumber("limit", c.query.Get("limit"), 1, maxLimit)
	return int(n), err
}

// decodeStrictly refuses unknown fields, and anything after the value.
func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("something follows the object")
	}
	return nil
}

func (c *call) decodeBody(into any) error {
	err := decodeStrictly(c.body, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("The body has the wrong kind of value (%.40s) at %q.", wrong.Value, "."+wrong.Field)
	} else if err != nil {
		return invalid("The body cannot be read: %.200s.", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// seesCluster reports whether the caller may see what Kafka shows only with Describe
// on the cluster: disks, sizes and the state of each replica.
func (c *call) seesCluster() bool { return c.rights.AllowsCluster(kmsg.ACLOperationDescribe) }

func (c *call) seesTopic(name string) bool {
	return c.rights.Allows(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, name)
}

func (c *call) needCluster(op kmsg.ACLOperation) error {
	if !c.rights.AllowsCluster(op) {
		return forbidden("%s needs an ACL that allows %s on the cluster.", c.principal, op)
	}
	return nil
}

// topic gives the topic that the path names. Like Kafka, it tells only those who may
// describe a topic whether it exists.
func (c *call) topic() (*metadata.Topic, error) {
	name := c.r.PathValue("topic")
	if !c.seesTopic(name) {
		return nil, forbidden("%s needs an ACL that allows DESCRIBE on the topic %.250q.", c.principal, name)
	}
	if t := c.view.Topic(name); t != nil {
		return t, nil
	}
	return nil, notFound("There is no topic %.250q.", name)
}

// list is one page of a list.
type list[T any] struct {
	Items []T    `json:"items"`
	Page  paging `json:"page"`
	// Unreachable is the brokers whose part of the answer is missing.
	Unreachable []absence `json:"unreachable"`
}

type paging struct {
	// Total counts the items of all pages, and Skipped those before this one.
	Total   int `json:"total"`
	Skipped int `json:"skipped"`
	// Each is the after parameter of that page, or null if there is no such page.
	Previous *string `json:"previous"`
	Next     *string `json:"next"`
}

// paginate cuts the page that the call asks for out of all, which is in order of key.
// A cursor holds a key and no position, so changes to the list do not shift later pages.
func paginate[T any](c *call, all []T, key func(T) string) ([]T, paging, error) {
	limit, err := c.limit()
	if err != nil {
		return nil, paging{}, err
	}
	const mark = "k" // keeps the cursor of an empty key from being empty
	from := 0
	if after := c.query.Get("after"); after != "" {
		encoded, marked := strings.CutPrefix(after, mark)
		last, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil || !marked {
			return nil, paging{}, invalid("The parameter after must be the page.next or page.previous of an earlier answer.")
		}
		from = sort.Search(len(all), func(i int) bool { return key(all[i]) > string(last) })
	}
	startingAt := func(i int) *string {
		if i <= 0 {
			return new("")
		}
		return new(mark + base64.RawURLEncoding.EncodeToString([]byte(key(all[i-1]))))
	}
	to, page := min(from+limit, len(all)), paging{Total: len(all), Skipped: from}
	if from > 0 {
		page.Previous = startingAt(from - limit)
	}
	if to < len(all) {
		page.Next = startingAt(to)
	}
	return all[from:to], page, nil
}

// mapped never gives nil, which JSON would show as null.
func mapped[T, U any](items []T, f func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

// clip bounds a text that a client chose.
func clip(text string) string {
	const most = 1024
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
