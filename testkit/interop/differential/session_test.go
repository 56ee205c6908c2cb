//go:build integration

package differential

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// step is one answer, as paths and values that mean the same on any cluster.
type step struct {
	apiVersion
	label  string
	fields map[string]string
}

// session is one run of a scenario against one cluster.
type session struct {
	*connection // to broker 1
	t           *testing.T
	product     string
	cluster     *rig.Cluster
	names       *normalizer
	steps       []step
}

func record(t *testing.T, product string, cluster *rig.Cluster, scenario scenario) []step {
	s := &session{t: t, product: product, cluster: cluster, names: newNormalizer(cluster)}
	s.connection = s.connect(1)
	scenario.run(s)
	return s.steps
}

// kafkaOldest has the APIs whose first versions Kafka 4 has dropped. For those Kafka
// is asked at its oldest, and its answer is cut down to the fields of the old version.
var kafkaOldest = map[kmsg.Key]int16{
	kmsg.OffsetCommit: 2, kmsg.OffsetFetch: 1, kmsg.CreateTopics: 2, kmsg.DeleteTopics: 1,
	kmsg.OffsetForLeaderEpoch: 2, kmsg.DescribeConfigs: 1, kmsg.DescribeLogDirs: 1,
}

// versions yields those of an API that Troupe serves.
func versions(key kmsg.Key) iter.Seq[int16] {
	return func(yield func(int16) bool) {
		api := kafkaapi.Lookup(key.Int16())
		for version := api.Min; version <= api.Max && yield(version); version++ {
		}
	}
}

// newest caps a version at the newest of an API.
func newest(key kmsg.Key, version int16) int16 { return min(version, kafkaapi.Lookup(key.Int16()).Max) }

// connection connects again when the broker has hung up.
type connection struct {
	session *session
	address string
	conn    net.Conn
}

func (s *session) connect(node int32) *connection {
	c := &connection{session: s, address: s.cluster.Broker(node).Addr}
	s.t.Cleanup(c.hangUp)
	return c
}

func (c *connection) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

// post sends a request, and gives a function that waits for the answer, which is nil
// if the broker closes the connection instead.
func (c *connection) post(request kmsg.Request) func() kmsg.Response {
	s := c.session
	s.t.Helper()
	if c.conn == nil {
		conn, err := net.Dial("tcp", c.address)
		rig.Check(s.t, err)
		c.conn = conn
	}
	sent := request
	if oldest := kafkaOldest[kmsg.Key(request.Key())]; s.product == "Kafka" && request.GetVersion() < oldest {
		sent = kmsg.RequestForKey(request.Key())
		sent.SetVersion(request.GetVersion())
		rig.Check(s.t, sent.ReadFrom(request.AppendTo(nil)))
		sent.SetVersion(oldest)
	}
	rig.Check(s.t, c.conn.SetDeadline(time.Now().Add(30*time.Second)))
	_, err := c.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential")).AppendRequest(nil, sent, 1))
	rig.Check(s.t, err)

	response, wanted := sent.ResponseKind(), request.ResponseKind()
	if versions, ok := response.(*kmsg.ApiVersionsResponse); ok && versions.Version > versions.MaxVersion() {
		versions.Version = 0
		wanted.SetVersion(0)
	}
	return func() kmsg.Response {
		s.t.Helper()
		frame, err := wire.ReadFrame(c.conn, 1<<30)
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			c.hangUp()
			return nil
		}
		if err == nil {
			_, err = wire.ParseResponse(frame.B, response)
		}
		if err == nil {
			response.SetVersion(wanted.GetVersion())
			err = wanted.ReadFrom(response.AppendTo(nil))
		}
		if err != nil {
			s.t.Fatalf("%s, %s v%d: %v", s.product, kmsg.NameForKey(request.Key()), request.GetVersion(), err)
		}
		return wanted
	}
}

// note adds an answer to those that are compared.
func (s *session) note(label string, request kmsg.Request, response kmsg.Response) kmsg.Response {
	s.steps = append(s.steps, step{apiVersion{kmsg.Key(request.Key()), request.GetVersion()}, label, s.names.flatten(response)})
	return response
}

// ask sends a request whose answer is compared.
func (c *connection) ask(label string, request kmsg.Request) kmsg.Response {
	c.session.t.Helper()
	return c.session.note(label, request, c.post(request)())
}

// begin is ask for a request that is answered only after others.
func (c *connection) begin(label string, request kmsg.Request) func() kmsg.Response {
	wait := c.post(request)
	return func() kmsg.Response { return c.session.note(label, request, wait()) }
}

// until repeats a request until its answer is ready. Kafka's brokers learn of a
// change some time after the controller has acknowledged it.
func until[R kmsg.Response](c *connection, request kmsg.Request, ready func(R) bool) (response R) {
	s := c.session
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("%s's answer to %s", s.product, kmsg.NameForKey(request.Key())), func() error {
		var answered bool
		response, answered = c.post(request)().(R)
		if !answered || !ready(response) {
			return fmt.Errorf("it is %+v", response)
		}
		return nil
	})
	return response
}

// name makes a name that differs between versions of a request.
func name(base string, version int16) string { return fmt.Sprintf("%s-v%d", base, version) }

// topic is one that the script has made.
type topic struct {
	name string
	id   [16]byte
}

var missing = topic{"missing", [16]byte{0xee, 1}}

// createTopic makes a topic, with settings given as key, value, and waits until it serves.
func (s *session) createTopic(name string, partitions int32, settings ...string) topic {
	s.t.Helper()
	request := newTopic(name, partitions, 1, settings...)
	created := s.post(&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{request}})()
	if result := created.(*kmsg.CreateTopicsResponse).Topics[0]; result.ErrorCode != 0 {
		s.t.Fatalf("%s cannot create %s: code %d", s.product, name, result.ErrorCode)
	}
	return s.awaitTopic(name, partitions)
}

func (s *session) awaitTopic(name string, partitions int32) topic {
	s.t.Helper()
	described := until(s.connection, metadataRequest(12, false, name), func(r *kmsg.MetadataResponse) bool {
		return len(r.Topics[0].Partitions) == int(partitions)
	}).Topics[0]
	for _, partition := range described.Partitions {
		leader := s.connect(partition.Leader)
		until(leader, listOffsetsRequest(7, name, partition.Partition, -1), func(r *kmsg.ListOffsetsResponse) bool {
			return r.Topics[0].Partitions[0].ErrorCode == 0
		})
		leader.hangUp()
	}
	made := topic{name, described.TopicID}
	s.names.learn(made)
	return made
}
