package main

import (
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/cluster/auth/secure"
)

// benchSuite is the one that Go chooses, which cannot be told otherwise under TLS 1.3.
// It is also the cheapest for Java.
const benchSuite = tls.TLS_AES_128_GCM_SHA256

// detours maps a broker's plain address to the detour that load takes instead.
// Requests that only set a round up stay on the plain listener.
var detours sync.Map

type detour struct {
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
		detours.Store(broker.Addr, detour{broker.Secured["SSL"], config})
		b.t.Cleanup(func() { detours.Delete(broker.Addr) })
		// Until it is compiled, Java's cipher does not use the processor's instructions for AES.
		b.warm(g, b.WarmUp, func() { b.round(g, largeRecords) })
		targets = append(targets, g)
	}
	alternate(b.Rounds, targets, func(g *target) {
		r, prefix := b.round(g, largeRecords), g.label("TLS, "+largeRecords.name)
		b.report.add(g.system, prefix+"produce", "MB/s", r.written.megabytesPerSecond(), atLeast(1, kafka))
		b.report.add(g.system, prefix+"consume", "MB/s", r.read.megabytesPerSecond(), atLeast(1, kafka))
		b.report.add(g.system, prefix+"CPU per GB written", "s", r.written.perGigabyte(r.writeCPU), atMost(1, kafka))
		b.report.add(g.system, prefix+"CPU per GB read", "s", r.read.perGigabyte(r.readCPU), atMost(1, kafka))
	})
}

// dialBroker takes the detour, if there is one.
func dialBroker(addr string, timeout time.Duration) (net.Conn, error) {
	found, ok := detours.Load(addr)
	if !ok {
		return net.DialTimeout("tcp", addr, timeout)
	}
	d := found.(detour)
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
