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
