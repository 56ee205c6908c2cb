package console

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/cluster/httpapi/signin"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// The number of items in a page of a list.
const defaultLimit, maxLimit = 100, 1000

// call is one request to the API.
type call struct {
	*signin.Caller
	ctx context.Context
	r   *http.Request

	query url.Values
	// limit and after are the page that is asked for. after is nil for the first one.
	limit int
	after *string
	body  []byte
	// status is the HTTP status to send if the call succeeds.
	status int
}

// flags are the parameters that are true or false.
var flags = []string{"internal", "unhealthy", "committed", "troubled"}

// parseQuery refuses what it does not know, so that a misspelt filter is not taken for none.
func (c *call) parseQuery(e endpoint) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return apierror.Invalid.New("The query cannot be read: %v.", err)
	}
	for name, values := range c.query {
		switch {
		case len(e.parameters) == 0:
			return apierror.Invalid.New("This route takes no parameters.")
		case !slices.Contains(e.parameters, name):
			return apierror.Invalid.New("There is no parameter %.60q here. This route takes %s.", name, strings.Join(e.parameters, ", "))
		case len(values) > 1:
			return apierror.Invalid.New("The parameter %s is given twice.", name)
		case slices.Contains(flags, name) && values[0] != "true" && values[0] != "false":
			return apierror.Invalid.New("The parameter %s must be true or false.", name)
		}
	}
	if after := c.query.Get("after"); e.paged && after != "" {
		encoded, prefixed := strings.CutPrefix(after, cursorPrefix)
		key, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil || !prefixed {
			return apierror.Invalid.New("The parameter after must be the page.next or page.previous of an earlier answer.")
		}
		c.after = new(string(key))
	}
	if c.query.Has("limit") {
		c.limit, err = parseNumber("limit", c.query.Get("limit"), 1, maxLimit)
	}
	return err
}

func (c *call) flag(name string) bool { return c.query.Get(name) == "true" }

// matches reports whether a name has the text of the search parameter, in any case.
func (c *call) matches(name string) bool {
	search := c.query.Get("search")
	return search == "" || strings.Contains(strings.ToLower(name), strings.ToLower(search))
}

func parseNumber[N int | int32 | int64](name, text string, least, most N) (N, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < int64(least) || n > int64(most) {
		return 0, apierror.Invalid.New("The %s must be a whole number from %d to %d, not %.30q.", name, least, most, text)
	}
	return N(n), nil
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
		return apierror.Invalid.New("The body has the wrong kind of value (%.40s) at %q.", wrong.Value, "."+wrong.Field)
	} else if err != nil {
		return apierror.Invalid.New("The body cannot be read: %.200s.", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// seesCluster reports whether the caller may see what Kafka shows only with Describe
// on the cluster: disks, sizes and the state of each replica.
func (c *call) seesCluster() bool { return c.Rights.AllowsCluster(kmsg.ACLOperationDescribe) }

func (c *call) seesTopic(name string) bool {
	return c.Rights.Allows(kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, name)
}

// findTopic gives the topic that the path names. Like Kafka, it tells only those who may
// describe a topic whether it exists.
func findTopic(c *call) (*metadata.Topic, error) {
	name := c.r.PathValue("topic")
	if !c.seesTopic(name) {
		return nil, apierror.Forbidden.New("%s needs an ACL that allows DESCRIBE on the topic %.250q.", c.Principal, name)
	}
	if t := c.View.Topic(name); t != nil {
		return t, nil
	}
	return nil, apierror.NotFound.New("There is no topic %.250q.", name)
}

// list is one page of a list.
type list[T any] struct {
	Items []T    `json:"items"`
	Page  paging `json:"page"`
	// Unreachable is the brokers whose part of the answer is missing.
	Unreachable []unreachableBroker `json:"unreachable"`
}

type paging struct {
	// Total counts the items of all pages, and Skipped those before this one.
	Total   int `json:"total"`
	Skipped int `json:"skipped"`
	// Each is the after parameter of that page, or null if there is no such page.
	Previous *string `json:"previous"`
	Next     *string `json:"next"`
}

// cursorPrefix keeps the cursor of an empty key from being empty.
const cursorPrefix = "k"

// paginate cuts the page that the call asks for out of all, which is in order of key.
// A cursor holds a key and no position, so changes to the list do not shift later pages.
func paginate[T any](c *call, all []T, key func(T) string) ([]T, paging) {
	from := 0
	if c.after != nil {
		from = sort.Search(len(all), func(i int) bool { return key(all[i]) > *c.after })
	}
	startingAt := func(i int) *string {
		if i <= 0 {
			return new("")
		}
		return new(cursorPrefix + base64.RawURLEncoding.EncodeToString([]byte(key(all[i-1]))))
	}
	to, page := min(from+c.limit, len(all)), paging{Total: len(all), Skipped: from}
	if from > 0 {
		page.Previous = startingAt(from - c.limit)
	}
	if to < len(all) {
		page.Next = startingAt(to)
	}
	return all[from:to], page
}

// mapped applies f to each item. It never gives nil, which JSON would show as null.
func mapped[T, U any](items []T, f func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

// truncate bounds a text that a client chose.
func truncate(text string) string {
	const most = 1024
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// int64String is a number that may need all its 64 bits. In JSON it is a string, because
// JavaScript and many parsers round a number above 2^53.
type int64String int64

func (n int64String) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(n), 10), nil }
