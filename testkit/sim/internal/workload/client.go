package workload

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
)

// client is one application, with a connection to each broker that it has used.
type client struct {
	*Workload
	*sched.Routine
	name        string
	formatter   *kmsg.RequestFormatter
	timeout     time.Duration
	connections []*connection
	correlation int32

	leaders      map[messages.PartitionID]leader
	coordinators map[string]int32
	// failures counts consecutive failed requests, and idlesToSkip how often idle will return at once.
	failures, idlesToSkip int
}

type connection struct {
	socket  *simnet.Socket
	waiting []*pendingRequest
}

// pendingRequest is a request that has been sent.
type pendingRequest struct {
	node        int32
	correlation int32
	response    kmsg.Response
	answered    bool
	// finished is set when the response arrives or the connection closes.
	finished bool
}

func (w *Workload) spawn(name string, body func(*client)) *client {
	c := &client{
		Workload:     w,
		name:         name,
		formatter:    kmsg.NewRequestFormatter(kmsg.FormatterClientID(name)),
		timeout:      sched.Pick(w.Loop, 400*time.Millisecond, time.Second, 3*time.Second),
		connections:  make([]*connection, w.plan.Brokers+1),
		leaders:      map[messages.PartitionID]leader{},
		coordinators: map[string]int32{},
	}
	c.Routine = w.process.Start(func(*sched.Routine) {
		body(c)
		c.disconnectAll()
	})
	w.clients = append(w.clients, c)
	return c
}

// idle waits for up to longest, and reports false once the workload is ending.
func (c *client) idle(longest time.Duration) bool {
	if c.idlesToSkip == 0 {
		c.Await(c.Loop.Between(longest/8, longest), func() bool { return c.ending || c.idlesToSkip > 0 })
	}
	c.idlesToSkip = max(c.idlesToSkip-1, 0)
	return !c.ending
}

// backOff waits before a retry. The wait grows with each consecutive failure.
func (c *client) backOff() {
	c.failures++
	longest := backoff.Nth(c.failures, 20*time.Millisecond, 1280*time.Millisecond)
	c.Sleep(c.Loop.Between(longest/2, longest))
}

// versioned sets a request to a random version that the broker serves, from low up.
func versioned[R kmsg.Request](c *client, low int16, request R) R {
	request.SetVersion(c.versionIn(low, kafkaapi.Lookup(request.Key()).Max))
	return request
}

func (c *client) versionIn(low, high int16) int16 {
	return low + int16(c.Loop.Rand.IntN(int(high-low)+1))
}

func (c *client) anyBroker() int32 { return 1 + c.Loop.Rand.Int32N(c.plan.Brokers) }

func (c *client) connect(node int32) *connection {
	if conn := c.connections[node]; conn != nil {
		return conn
	}
	conn := &connection{socket: c.net.Dial(c.process, simnet.Clients, node, simnet.Kafka)}
	conn.socket.Receive = func(frame []byte) { c.receive(conn, frame) }
	conn.socket.Closed = func(error) { c.disconnect(node) }
	c.connections[node] = conn
	return conn
}

func (c *client) receive(conn *connection, frame []byte) {
	if len(conn.waiting) == 0 {
		c.Fail("%s got an answer to no request from broker %d", c.name, conn.socket.Remote())
		return
	}
	e := conn.waiting[0]
	conn.waiting = conn.waiting[1:]
	correlation, err := wire.ParseResponse(frame[wire.SizeLength:], e.response)
	if err != nil || correlation != e.correlation {
		c.Fail("%s expected answer %d from broker %d, and got %d (%v)", c.name, e.correlation, e.node, correlation, err)
		return
	}
	e.answered, e.finished = true, true
	c.Wake()
}

func (c *client) disconnect(node int32) {
	conn := c.connections[node]
	if conn == nil {
		return
	}
	c.connections[node] = nil
	conn.socket.Close()
	for _, e := range conn.waiting {
		e.finished = true
	}
	c.Wake()
}

func (c *client) disconnectAll() {
	for node := range c.connections {
		c.disconnect(int32(node))
	}
}

func (c *client) send(node int32, request kmsg.Request) *pendingRequest {
	c.correlation++
	e := &pendingRequest{node: node, correlation: c.correlation, response: request.ResponseKind()}
	conn := c.connect(node)
	conn.waiting = append(conn.waiting, e)
	conn.socket.Send(c.formatter.AppendRequest(make([]byte, 0, 256), request, c.correlation))
	c.Sent(c.name, node, request)
	return e
}

// await gives the response, or nil after a timeout or a disconnect. held is how long the broker may delay it on
// purpose.
func (c *client) await(e *pendingRequest, held time.Duration) kmsg.Response {
	if !c.Await(c.timeout+held, func() bool { return e.finished }) {
		// Half the time the broker is not told of the disconnect, so that the end of the run checks that it still
		// responds.
		if c.Loop.OneIn(2) {
			c.connections[e.node].socket.CloseSilently()
		}
		c.disconnect(e.node)
	}
	if !e.answered {
		c.Note(c.name, "got no answer to %s from broker %d", kmsg.NameForKey(e.response.Key()), e.node)
		return nil
	}
	c.Received(c.name, e.node, e.response)
	return e.response
}

// call sends a request and gives the answer, or nil.
func call[R kmsg.Response](c *client, node int32, request kmsg.Request, held time.Duration) R {
	response, _ := c.await(c.send(node, request), held).(R)
	return response
}

// expect reports whether a code means success. It counts an error, and fails the run unless the error is retriable
// or allowed.
func (c *client) expect(key kmsg.Key, subject string, code messages.Code, allowed ...*kerr.Error) bool {
	if code == 0 {
		return true
	}
	err := kerr.TypedErrorForCode(code)
	c.Count("answers", key.Name()+": "+err.Message)
	c.Note(c.name, "%s %s: %s", key.Name(), subject, err.Message)
	if !err.Retriable && !slices.Contains(allowed, err) {
		c.Fail("%s got %s to %s for %s, which an application would see as an error", c.name, err.Message, key.Name(), subject)
	}
	return false
}

func millis(d time.Duration) int32 { return int32(d.Milliseconds()) }
