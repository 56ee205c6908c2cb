package kafkaapi

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// PanicMessage is what the gateway logs when a handler has panicked.
const PanicMessage = "request handler panicked; closing its connection"

var errPanic = errors.New("a request handler panicked")

// exchange is one request, from its start until its answer has had its turn.
type exchange struct {
	conn          *connection
	correlationID int32
	clientID      string
	bodyBytes     int
	// hurry, if the handler sets it, makes the answer come at once.
	hurry func()
	// amendments are what the API's rule does to the response.
	amendments []func(kmsg.Response)
	// produce is the pooled state that the exchange is part of, for a Produce.
	produce *produce
	// meter is nil for a request that cannot be read. began is set if timed is.
	meter *apiMeter
	began time.Time
	timed bool

	// The rest is guarded by conn.mu.
	next     *exchange
	done     bool
	response *Response
	cause    error
}

// dispatch hands any request but Produce to its handler.
func (x *exchange) dispatch(header *wire.Request, carrier *stage.Carrier, injected messages.Code) {
	if header.API.Key != kmsg.Fetch {
		// Decoded fields point into the body, which outlives the read buffer.
		header.Body = bytes.Clone(header.Body)
		x.clientID, x.bodyBytes = string(header.ClientID), len(header.Body)
	}
	request, err := header.Decode()
	if err == nil {
		err = checkNames(request)
	}
	switch {
	case err != nil:
		x.fail(err)
	case injected != 0:
		x.refuse(request, injected)
	case !x.authorize(request):
	case header.API.Route == wire.ToController:
		x.admin(request)
	case header.API.Route == wire.ToGroups:
		x.group(request, carrier)
	case header.API.Route == wire.ToTransactions:
		x.transaction(request, carrier)
	default:
		x.serve(request, carrier)
	}
}

func (x *exchange) serve(request kmsg.Request, carrier *stage.Carrier) {
	switch request := request.(type) {
	case *kmsg.FetchRequest:
		x.conn.fetches.start(x, request, carrier)
	case *kmsg.ListOffsetsRequest:
		x.listOffsets(request, carrier)
	case *kmsg.MetadataRequest:
		x.metadata(request)
	case *kmsg.FindCoordinatorRequest:
		x.findCoordinator(request)
	case *kmsg.ApiVersionsRequest:
		x.apiVersions(request)
	case *kmsg.SASLHandshakeRequest:
		x.saslHandshake(request)
	case *kmsg.SASLAuthenticateRequest:
		x.saslAuthenticate(request)
	case *kmsg.DeleteRecordsRequest:
		x.deleteRecords(request, carrier)
	case *kmsg.InitProducerIDRequest:
		x.initProducerID(request, carrier)
	case *kmsg.OffsetForLeaderEpochRequest:
		x.offsetForLeaderEpoch(request, carrier)
	case *kmsg.WriteTxnMarkersRequest:
		x.writeTxnMarkers(request)
	case *kmsg.DescribeProducersRequest:
		x.describeProducers(request, carrier)
	case *kmsg.DescribeConfigsRequest:
		x.describeConfigs(request)
	case *kmsg.DescribeLogDirsRequest:
		x.describeLogDirs(request, carrier)
	case *kmsg.DescribeClusterRequest:
		x.describeCluster(request)
	case *kmsg.ListConfigResourcesRequest:
		x.listConfigResources(request)
	case *kmsg.DescribeTopicPartitionsRequest:
		x.describeTopicPartitions(request)
	case *kmsg.DescribeACLsRequest:
		x.describeACLs(request)
	case *kmsg.DescribeUserSCRAMCredentialsRequest:
		x.describeUsers(request)
	case *kmsg.DescribeClientQuotasRequest:
		x.describeQuotas(request)
	default:
		panic("gateway: no handler for " + kmsg.NameForKey(request.Key()))
	}
}

func (x *exchange) backend() Backend     { return x.conn.gateway.backend }
func (x *exchange) view() *metadata.View { return x.backend().View() }

// respond answers the request.
func (x *exchange) respond(body kmsg.Response) {
	for _, amend := range x.amendments {
		amend(body)
	}
	x.meter.countErrors(body)
	response := newResponse()
	var err error
	if response.frame, err = wire.AppendResponse(response.frame, x.correlationID, body); err != nil {
		response.Release()
		x.fail(err)
		return
	}
	x.conn.finish(x, response, nil)
}

// refuse answers with code for all that the request names.
func (x *exchange) refuse(request kmsg.Request, code messages.Code) {
	x.respond(wire.ErrorResponse(request, code))
}

// fail closes the connection, after the answers to earlier requests.
func (x *exchange) fail(cause error) { x.conn.finish(x, nil, cause) }

// contain is deferred wherever a handler's code runs, which may be on an actor's
// goroutine. It keeps a panic to the connection that caused it.
func (x *exchange) contain() {
	if reason := recover(); reason != nil {
		x.panicked(reason)
	}
}

func (x *exchange) panicked(reason any) {
	x.conn.gateway.log.Error(PanicMessage, "client", x.conn.origin.Host, "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
	x.fail(errPanic)
}

// gathering waits for the parts of an answer, each of which is filled in by another
// actor. Whoever makes it holds one part, and calls done after asking for the rest.
type gathering struct {
	x       *exchange
	pending atomic.Int32
	then    func()
}

func (x *exchange) gather(then func()) *gathering {
	g := &gathering{x: x, then: then}
	g.add()
	return g
}

func (g *gathering) add() { g.pending.Add(1) }

func (g *gathering) done() {
	if g.pending.Add(-1) == 0 {
		defer g.x.contain()
		g.then()
	}
}

// part makes a reply that fills in one part.
func part[T any](g *gathering, fill func(T)) messages.Reply[T] {
	g.add()
	return func(answer T) {
		defer g.x.contain()
		fill(answer)
		g.done()
	}
}
