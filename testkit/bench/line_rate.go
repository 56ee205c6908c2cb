package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/cluster/auth/secure"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const ratePartitions = 6

var (
	smallRecords = batchShape{name: "100 B records", recordBytes: 100, batchBytes: 16 << 10}
	largeRecords = batchShape{name: "1 KB records", recordBytes: 1000, batchBytes: 16 << 10}
)

// label starts the name of a metric of the shared clusters.
func (g *target) label(what string) string {
	if len(g.Brokers) == 1 {
		return "1 broker, " + what + ": "
	}
	return fmt.Sprintf("%d brokers, %s: ", len(g.Brokers), what)
}

func measureRates(b *bench) {
	for _, s := range []batchShape{smallRecords, largeRecords} {
		alternate(b.Rounds, b.shared, func(g *target) {
			consumeGoals := []goal{atLeast(1, kafka)}
			if len(g.Brokers) == 1 {
				consumeGoals = append(consumeGoals, atLeast(0.9, pipe))
			}
			r, prefix := b.round(g, s), g.label(s.name)
			b.reportRates(g, prefix, r, atLeast(1.5, kafka), atMost(0.5, kafka), consumeGoals...)
			b.report.add(g.system, prefix+"resident memory", "MB", float64(r.resident)/1e6, atMost(0.1, kafka))
		})
	}
}

func (b *bench) reportRates(g *target, prefix string, r roundResult, produce, cpu goal, consume ...goal) {
	b.report.add(g.system, prefix+"produce", "MB/s", r.written.megabytesPerSecond(), produce)
	b.report.add(g.system, prefix+"consume", "MB/s", r.read.megabytesPerSecond(), consume...)
	b.report.add(g.system, prefix+"CPU per GB written", "s", r.written.perGigabyte(r.writeCPU), cpu)
	b.report.add(g.system, prefix+"CPU per GB read", "s", r.read.perGigabyte(r.readCPU), cpu)
}

func measureOneConnection(b *bench) {
	for _, s := range []batchShape{
		{name: "16 KB batches", recordBytes: 1000, batchBytes: 16 << 10},
		{name: "500 KB batches", recordBytes: 1000, batchBytes: 500_000},
	} {
		b.compare(b.shared, func(g *target) {
			// The one log stays within its first segment, as the six of the other lines do.
			r := b.fill(g, s, load{partitions: 1, producers: 1, bytes: b.RoundBytes * 3 / 5})
			b.report.add(g.system, "1 connection, "+s.name+": produce", "MB/s", r.written.megabytesPerSecond(), atLeast(0.85, pipe))
		})
	}
}

func measureSingleRecords(b *bench) {
	b.compare(b.shared, func(g *target) {
		r := b.fill(g, batchShape{recordBytes: 100, onePartition: true}, load{partitions: ratePartitions, producers: 64, bytes: b.RoundBytes})
		b.report.add(g.system, "64 connections, one record a request: produce", "requests/s", float64(r.written.records)/r.written.elapsed.Seconds(), atLeast(2, kafka))
	})
}

func measureCompressed(b *bench) {
	for _, codec := range []batch.Codec{batch.LZ4, batch.Zstd} {
		s := batchShape{recordBytes: 1000, batchBytes: 64 << 10, codec: codec}
		b.compare(b.brokers(), func(g *target) {
			r := b.fill(g, s, load{partitions: ratePartitions, producers: b.Clients, bytes: b.RoundBytes})
			b.report.add(g.system, g.label(codec.String()+" batches")+"produce", "MB/s", r.written.megabytesPerSecond(), atLeast(1.2, kafka))
		})
	}
}

// load is the size of a round.
type load struct {
	partitions int32
	producers  int
	bytes      int64
	// reading is how long the topic is read again and again. It is read at least once.
	reading time.Duration
}

type roundResult struct {
	written, read     flow
	writeCPU, readCPU time.Duration
	resident          int64
}

// round is the load of the rate lines. It reads for half a round, since one pass
// can be too short to time.
func (b *bench) round(g *target, s batchShape) roundResult {
	return b.fill(g, s, load{partitions: ratePartitions, producers: b.Clients, bytes: b.RoundBytes, reading: b.Round / 2})
}

// prepareLoad makes a topic and connects producers to its leaders.
func (g *target) prepareLoad(s batchShape, partitions int32, producers int) (topic string, leaders []string, gen generator) {
	// A broker whose follower fell out of step must not get faster by it.
	topic = g.newTopic(partitions, fmt.Sprint("min.insync.replicas=", len(g.Brokers)))
	g.awaitWritable(topic)
	if len(g.Brokers) > 1 {
		g.writeToAll(topic, int(partitions), g.Brokers) // so that the followers are fetching
	}
	gen, err := newGenerator(g, topic, s, producers)
	rig.Check(g.t, err)
	leaders, err = g.leaders(topic)
	rig.Check(g.t, err)
	return topic, leaders, gen
}

// fill fills a new topic, reads it from the start, and deletes it.
func (b *bench) fill(g *target, s batchShape, l load) (r roundResult) {
	topic, leaders, gen := g.prepareLoad(s, l.partitions, l.producers)
	var err error
	before := g.usage()
	r.written, err = gen.run(b.Round, l.bytes/int64(len(g.Brokers)))
	rig.Check(b.t, err)
	between := g.usage()
	for r.read.elapsed <= l.reading {
		pass, err := consume(leaders, topic, b.Clients, gen.acknowledged())
		rig.Check(b.t, err)
		r.read.add(pass)
	}
	after := g.usage()

	r.writeCPU, r.readCPU = between.cpu-before.cpu, after.cpu-between.cpu
	r.resident = max(between.resident, after.resident)
	g.deleteTopic(topic)
	return r
}

// benchSuite is the one that Go chooses, which cannot be told otherwise under TLS 1.3.
// It is also the cheapest for Java.
const benchSuite = tls.TLS_AES_128_GCM_SHA256

// tlsListeners maps a broker's plain address to the TLS listener that the load connects to instead.
// Requests that only set a round up stay on the plain listener.
var tlsListeners sync.Map

type tlsListener struct {
	addr   string
	config *tls.Config
}

// measureTLS is the rate line on one broker, with every connection of the load inside TLS 1.3.
func measureTLS(b *bench) {
	var targets []*target
	for _, s := range b.systems {
		if s.family == pipe {
			continue
		}
		var settings []string
		if s.family == kafka {
			settings = []string{"ssl.cipher.suites=" + tls.CipherSuiteName(benchSuite)}
		}
		g := s.target(b.t, 1)
		g.Secure(b.t, []string{"SSL"}, append(settings, "ssl.client.auth=none")...).Start()
		config, broker := g.Authority.Client(), g.Brokers[0]
		config.ServerName, config.DynamicRecordSizingDisabled = "localhost", true
		tlsListeners.Store(broker.Addr, tlsListener{broker.Secured["SSL"], config})
		b.t.Cleanup(func() { tlsListeners.Delete(broker.Addr) })
		// Until it is compiled, Java's cipher does not use the processor's instructions for AES.
		b.warm(g, b.WarmUp, func() { b.round(g, largeRecords) })
		targets = append(targets, g)
	}
	alternate(b.Rounds, targets, func(g *target) {
		b.reportRates(g, g.label("TLS, "+largeRecords.name), b.round(g, largeRecords), atLeast(1, kafka), atMost(1, kafka), atLeast(1, kafka))
	})
}

// dialBroker connects through the broker's TLS listener, if it has one.
func dialBroker(addr string, timeout time.Duration) (net.Conn, error) {
	found, ok := tlsListeners.Load(addr)
	if !ok {
		return net.DialTimeout("tcp", addr, timeout)
	}
	d := found.(tlsListener)
	socket, err := net.DialTimeout("tcp", d.addr, timeout)
	if err != nil {
		return nil, err
	}
	c := secure.Client(socket, d.config)
	if err = c.SetDeadline(time.Now().Add(timeout)); err == nil {
		err = c.Handshake()
	}
	if suite := c.ConnectionState().CipherSuite; err == nil && suite != benchSuite {
		err = fmt.Errorf("%s chose %s, so the systems would not do the same work", d.addr, tls.CipherSuiteName(suite))
	}
	if err != nil {
		_ = socket.Close() // nothing was sent that could be lost
		return nil, err
	}
	return c, nil
}
