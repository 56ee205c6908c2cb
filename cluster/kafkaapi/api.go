package kafkaapi

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

// API describes one kind of request that the broker serves. The table of these descriptors feeds
// dispatch, ApiVersions and the compatibility page.
type API struct {
	Key kmsg.Key
	// Min and Max are the versions served.
	Min, Max int16
	// MaxFrame caps a request's size. Decoding can take 32 times that in memory, so only
	// requests that need the room get it.
	MaxFrame int
	// waits says that the response may wait for other clients. Such a request must not hold
	// credit for decoding until then.
	waits bool

	// layout lets a request's items be counted before it is decoded.
	layout layout
	// names is set if the answer for one name can be large. It counts what a request asks about.
	names  func(kmsg.Request, *nameCounter)
	access rule
	refuse refuseFunc
	handle handleFunc

	firstFlexible int16
	codePlaces    []codePlace
}

// refuseFunc puts a code wherever a client looks for one in a response: at the top, or at every
// topic, partition, group or resource that the request names.
type refuseFunc func(kmsg.Request, kmsg.Response, messages.Code)

// handleFunc answers a request exactly once, now or later, and never blocks. It may use the
// carrier only until it returns.
type handleFunc func(*exchange, kmsg.Request, *stage.Carrier)

// Values of MaxFrame, by what a request can hold.
const (
	smallFrame      = 1 << 20       // one group or member, or nothing at all
	largeFrame      = 8 << 20       // every partition of a large cluster, or member of a large group
	assignmentFrame = 32 << 20      // the subscriptions or assignments of a large group
	anyFrame        = math.MaxInt32 // batches, to which socket.request.max.bytes alone applies
)

var apis [kmsg.MaxKey + 1]*API

// register adds a descriptor to the table, while the package is initialized.
func register(api API) *API {
	if apis[api.Key] != nil {
		panic("kafkaapi: " + api.Key.Name() + " has two descriptors")
	}
	for request := api.Key.Request(); api.firstFlexible <= api.Max; api.firstFlexible++ {
		request.SetVersion(api.firstFlexible)
		if request.IsFlexible() {
			break
		}
	}
	api.codePlaces = findCodePlaces(reflect.TypeOf(api.Key.Response()).Elem())
	apis[api.Key] = &api
	return &api
}

// APIs lists what the broker serves, in order of key.
func APIs() []*API {
	return slices.DeleteFunc(slices.Clone(apis[:]), func(api *API) bool { return api == nil })
}

// Lookup gives the API with that key, or nil if the broker does not serve it.
func Lookup(key int16) *API {
	if key < 0 || int(key) >= len(apis) {
		return nil
	}
	return apis[key]
}

// ParseRequest decodes the header of a frame that is given without its size. With
// [wire.ErrUnsupported] it still gives the correlation ID, and the API if the key is known.
func ParseRequest(frame []byte) (header wire.Request, api *API, err error) {
	if header, err = wire.ParseRequest(frame); err != nil {
		return header, nil, err
	}
	api = Lookup(header.Key.Int16())
	if api == nil || header.Version < api.Min || header.Version > api.Max {
		return header, api, fmt.Errorf("%w: %s (key %d) version %d", wire.ErrUnsupported, header.Key.Name(), header.Key, header.Version)
	}
	err = header.ParseClientID(header.Version >= api.firstFlexible)
	return header, api, err
}

// Refusal answers a request of a served API with code, for everything that it names.
func Refusal(request kmsg.Request, code messages.Code) kmsg.Response {
	response := request.ResponseKind()
	apis[request.Key()].refuse(request, response, code)
	return response
}

// handler adapts a function of an API's own request type to a descriptor, as do the functions below.
func handler[Q kmsg.Request](f func(*exchange, Q)) handleFunc {
	return func(x *exchange, q kmsg.Request, _ *stage.Carrier) { f(x, q.(Q)) }
}

// sender is for a handler that sends messages to actors.
func sender[Q kmsg.Request](f func(*exchange, Q, *stage.Carrier)) handleFunc {
	return func(x *exchange, q kmsg.Request, carrier *stage.Carrier) { f(x, q.(Q), carrier) }
}

func refusal[Q kmsg.Request, R kmsg.Response](f func(Q, R, messages.Code)) refuseFunc {
	return func(q kmsg.Request, r kmsg.Response, code messages.Code) { f(q.(Q), r.(R), code) }
}

// codeAt is the refusal of an API whose clients look for a code in one place only.
func codeAt[R kmsg.Response](place func(R) *messages.Code) refuseFunc {
	return func(_ kmsg.Request, r kmsg.Response, code messages.Code) { *place(r.(R)) = code }
}

func counting[Q kmsg.Request](f func(Q, *nameCounter)) func(kmsg.Request, *nameCounter) {
	return func(q kmsg.Request, c *nameCounter) { f(q.(Q), c) }
}

// each makes an element of a response for each element of a request.
func each[In, Out any, P interface {
	*Out
	Default()
}](in []In, fill func(in In, out P)) []Out {
	out := make([]Out, len(in))
	for i := range in {
		P(&out[i]).Default()
		fill(in[i], &out[i])
	}
	return out
}
