// Package proxy stands between processes on loopback, and cuts the ways between them.
//
// A cut holds bytes back and closes nothing, as when packets are dropped. When it is
// mended they arrive late, as TCP would send them again.
//
// This package is the broker's own and may change in any release.
package proxy

import (
	"net"
	"sync"
)

// Party is whoever is at one end of a connection.
type Party string

// Way is one direction between two parties, whichever of them dialled.
type Way struct{ From, To Party }

// Network is the state that all routes share. The zero value is not usable.
type Network struct {
	mu      sync.Mutex
	changed *sync.Cond
	cuts    map[Way]int
	links   map[*link]struct{}
}

// New makes a network with no cut.
func New() *Network {
	n := &Network{cuts: map[Way]int{}, links: map[*link]struct{}{}}
	n.changed = sync.NewCond(&n.mu)
	return n
}

// Cut blocks ways until mend is called. Cuts may overlap.
func (n *Network) Cut(ways ...Way) (mend func()) {
	add := func(delta int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, way := range ways {
			n.cuts[way] += delta
			if n.cuts[way] == 0 {
				delete(n.cuts, way)
			}
		}
		n.changed.Broadcast()
	}
	add(1)
	return func() { add(-1) }
}

// Reset breaks the connections that use any of the ways, and drops what they hold back.
func (n *Network) Reset(ways ...Way) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for l := range n.links {
		for _, way := range ways {
			if way == l.way || way == l.way.back() {
				n.drop(l)
			}
		}
	}
}

func (w Way) back() Way { return Way{w.To, w.From} }

// drop is called with mu held.
func (n *Network) drop(l *link) {
	delete(n.links, l)
	_ = l.near.Close()
	if l.far != nil {
		_ = l.far.Close()
	}
	n.changed.Broadcast()
}

// Route forwards the connections that come to one address.
type Route struct {
	// Listen and Target are HOST:PORT, and To is the party at Target.
	Listen, Target string
	To             Party
	// From names the party that dialled.
	From func(net.Conn) Party
}

// Open serves a route until the listener is closed, which refuses new connections as
// a dead process would, and leaves the others to end by themselves.
func (n *Network) Open(route Route) (net.Listener, error) {
	listener, err := net.Listen("tcp", route.Listen)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go n.serve(route, conn)
		}
	}()
	return listener, nil
}

// link is one forwarded connection. Its way is from the dialler.
type link struct {
	way       Way
	near, far net.Conn
}

func (n *Network) serve(route Route, near net.Conn) {
	l := &link{way: Way{route.From(near), route.To}, near: near}
	n.mu.Lock()
	n.links[l] = struct{}{}
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.drop(l)
	}()

	if !n.pass(l, l.way) {
		return
	}
	far, err := net.Dial("tcp", route.Target)
	if err != nil {
		return
	}
	n.mu.Lock()
	l.far = far
	n.mu.Unlock()
	var back sync.WaitGroup
	back.Go(func() { n.pump(l, l.way.back(), far, near) })
	n.pump(l, l.way, near, far)
	back.Wait()
}

// pump carries one direction. The end of the stream, too, waits for a cut to be mended.
func (n *Network) pump(l *link, way Way, from, to net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		size, err := from.Read(buffer)
		if !n.pass(l, way) || err != nil {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			return
		}
	}
}

// pass waits until the way is open, and reports whether the link still stands.
func (n *Network) pass(l *link, way Way) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		_, stands := n.links[l]
		if !stands || n.cuts[way] == 0 {
			return stands
		}
		n.changed.Wait()
	}
}
