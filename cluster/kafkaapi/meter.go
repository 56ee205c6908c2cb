package kafkaapi

import (
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// One in timeProduceEvery of a connection's Produce requests is timed, since reading the clock
// twice costs several percent of a small one. It is a prime so that it does not fall in step
// with a producer's round of partitions.
const timeProduceEvery = 7

// FollowerFetch names followers' fetches among the APIs.
const FollowerFetch = "FollowerFetch"

// LatencyBounds are the upper bounds of [APIStats.Latency].
var LatencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second, time.Minute,
}

// APIStats counts the requests of one API.
type APIStats struct {
	Name     string
	Requests int64
	// Latency counts the timed requests by the first bound that they met, with those
	// that met none last. A request's time runs from its start until its answer is ready.
	Latency    [len(LatencyBounds) + 1]int64
	LatencySum time.Duration
	// Errors is in order of code.
	Errors []ErrorCount
}

// ErrorCount is how often a code has appeared in a response, for the whole or for any part.
type ErrorCount struct {
	Code  messages.Code
	Count int64
}

// meters counts a gateway's requests, with neither locks nor allocations. It has an API's meter,
// by key, from its first request on. The last is for followers' fetches.
type meters [kmsg.MaxKey + 2]atomic.Pointer[apiMeter]

type apiMeter struct {
	requests atomic.Int64
	latency  [len(LatencyBounds) + 1]atomic.Int64
	nanos    atomic.Int64
	// errors is indexed by code plus one. A code out of range counts as -1, UNKNOWN_SERVER_ERROR.
	errors [256]atomic.Int64
}

// startMeter chooses the meter of a request, and starts its clock.
func (x *exchange) startMeter(api *API) {
	c, key := x.conn, int(api.Key)
	all := &c.gateway.meters
	if c.origin.Follower && api.Key == kmsg.Fetch {
		key = len(all) - 1
	}
	if all[key].Load() == nil {
		all[key].CompareAndSwap(nil, new(apiMeter))
	}
	x.meter = all[key].Load()
	if api.Key == kmsg.Produce {
		c.produces++
		if c.produces%timeProduceEvery != 1 {
			return
		}
	}
	x.began, x.timed = c.gateway.config.Runtime.Now(), true
}

// Finished counts the request.
func (x *exchange) Finished() {
	m := x.meter
	if m == nil {
		return
	}
	m.requests.Add(1)
	if x.timed {
		took := x.conn.gateway.config.Runtime.Now().Sub(x.began)
		bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
		m.latency[bucket].Add(1)
		m.nanos.Add(int64(took))
	}
}

func (m *apiMeter) countError(code messages.Code) {
	if code == 0 || m == nil {
		return
	}
	if i := int(code) + 1; i > 0 && i < len(m.errors) {
		m.errors[i].Add(1)
	} else {
		m.errors[0].Add(1)
	}
}

// countFetched counts one partition of a fetch's answer.
func (m *apiMeter) countFetched(records *messages.Records) {
	m.countError(records.Code)
	if records.Lease != nil && records.Sent != nil {
		records.Sent.Add(int64(records.Lease.Len()))
	}
}

// countErrors counts the codes anywhere in a response.
func (m *apiMeter) countErrors(response kmsg.Response) {
	m.countErrorsAt(reflect.ValueOf(response).Elem(), apis[response.Key()].codePlaces)
}

func (m *apiMeter) countErrorsAt(v reflect.Value, places []codePlace) {
	for _, place := range places {
		field := v.Field(place.field)
		if place.within == nil {
			m.countError(messages.Code(field.Int()))
			continue
		}
		for i := range field.Len() {
			m.countErrorsAt(field.Index(i), place.within)
		}
	}
}

// codePlace is the index of a field in a struct of kmsg. The field is an error code or, if within
// is set, a list whose elements have codes at those places.
type codePlace struct {
	field  int
	within []codePlace
}

func findCodePlaces(t reflect.Type) (places []codePlace) {
	for i := range t.NumField() {
		switch field := t.Field(i); {
		case field.Name == "ErrorCode":
			places = append(places, codePlace{field: i})
		case field.Type.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct:
			if within := findCodePlaces(field.Type.Elem()); within != nil {
				places = append(places, codePlace{i, within})
			}
		}
	}
	return places
}

// Stats counts the requests so far, for each API that has had one, in order of key.
func (g *Gateway) Stats() []APIStats {
	var all []APIStats
	for key := range g.meters {
		m := g.meters[key].Load()
		if m == nil {
			continue
		}
		stats := APIStats{Name: FollowerFetch, Requests: m.requests.Load(), LatencySum: time.Duration(m.nanos.Load())}
		if key <= kmsg.MaxKey {
			stats.Name = kmsg.NameForKey(int16(key))
		}
		for i := range m.latency {
			stats.Latency[i] = m.latency[i].Load()
		}
		for i := range m.errors {
			if n := m.errors[i].Load(); n > 0 {
				stats.Errors = append(stats.Errors, ErrorCount{Code: messages.Code(i - 1), Count: n})
			}
		}
		all = append(all, stats)
	}
	return all
}
