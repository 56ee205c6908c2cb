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
	// failures counts the setbacks in a row, and eager the rests to skip.
	failures, eager int
}

type connection struct {
	socket  *simnet.Socket
	waiting []*exchange
}

// exchange is a request that has been sent.
type exchange struct {
	node        int32
	correlation int32
	response    kmsg.Response
	answered    bool
	over        bool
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
		c.hangUp()
	})
	w.clients = append(w.clients, c)
	return c
}

// rest waits for up to longest, and reports whether there is more to do.
func (c *client) rest(longest time.Duration) bool {
	if c.eager == 0 {
		c.Await(c.Loop.Between(longest/8, longest), func() bool { return c.ending || c.eager > 0 })
	}
	c.eager = max(c.eager-1, 0)
	return !c.ending
}

// backOff waits before a retry, the longer the more have failed.
func (c *client) backOff() {
	c.failures++
	longest := backoff.Nth(c.failures, 20*time.Millisecond, 1280*time.Millisecond)
	c.Sleep(c.Loop.Between(longest/2, longest))
}

// version draws a version that the broker serves, from low up.
func (c *client) version(key kmsg.Key, low int16) int16 {
	return c.versionIn(low, kafkaapi.Lookup(key.Int16()).Max)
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
	e.answered, e.over = true, true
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
		e.over = true
	}
	c.Wake()
}

func (c *client) hangUp() {
	for node := range c.connections {
		c.disconnect(int32(node))
	}
}

func (c *client) send(node int32, request kmsg.Request) *exchange {
	c.correlation++
	e := &exchange{node: node, correlation: c.correlation, response: request.ResponseKind()}
	conn := c.connect(node)
	conn.waiting = append(conn.waiting, e)
	conn.socket.Send(c.formatter.AppendRequest(make([]byte, 0, 256), request, c.correlation))
	if c.Verbose {
		c.Note(c.name, "asks broker %d: %s", node, Describe(request))
	}
	return e
}

// await gives the answer, or nil. The broker may hold the request for up to held.
func (c *client) await(e *exchange, held time.Duration) kmsg.Response {
	if !c.Await(c.timeout+held, func() bool { return e.over }) {
		// Half the time the broker never hears that the client gave up, so it still
		// owes the answer when the run ends.
		if c.Loop.OneIn(2) {
			c.connections[e.node].socket.Vanish()
		}
		c.disconnect(e.node)
	}
	if !e.answered {
		c.Note(c.name, "got no answer to %s from broker %d", kmsg.NameForKey(e.response.Key()), e.node)
		return nil
	}
	if c.Verbose {
		c.Note(c.name, "hears from broker %d: %s", e.node, Describe(e.response))
	}
	return e.response
}

// call sends a request and gives the answer, or nil.
func call[R kmsg.Response](c *client, node int32, request kmsg.Request, held time.Duration) R {
	response, _ := c.await(c.send(node, request), held).(R)
	return response
}

// expect counts an error code, and fails the run unless a stock client would retry
// it or it is one of allowed. It reports whether the code is success.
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
