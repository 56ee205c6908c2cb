package testkit

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/troupe-mq/troupe/cluster/peerlink"
)

var errIsolated = errors.New("testkit: the link is cut")

// links knows every connection between brokers, so that it can cut a broker off. It
// wraps the dialing end only, which leaves a leader its sendfile.
type links struct {
	mu sync.Mutex
	// isolated holds the peer address of each broker that is cut off.
	isolated map[int32]string
	open     map[*link]struct{}
}

type link struct {
	net.Conn
	links *links
	from  int32
	to    string
}

func (l *link) Close() error {
	l.links.mu.Lock()
	delete(l.links.open, l)
	l.links.mu.Unlock()
	return l.Conn.Close()
}

func (ls *links) dialer(from int32) peerlink.DialFunc {
	return func(ctx context.Context, to string) (net.Conn, error) {
		conn, err := peerlink.DialTCP(ctx, to)
		ls.mu.Lock()
		defer ls.mu.Unlock()
		l := &link{conn, ls, from, to}
		if ls.isCut(l) {
			// Not even a refusal gets through a cut link.
			if err == nil {
				_ = conn.Close()
			}
			return nil, errIsolated
		}
		if err != nil {
			return nil, err
		}
		ls.open[l] = struct{}{}
		return l, nil
	}
}

func (ls *links) isCut(l *link) bool {
	for id, address := range ls.isolated {
		if l.from == id || l.to == address {
			return true
		}
	}
	return false
}

func (ls *links) cut(id int32, address string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.isolated[id] = address
	for l := range ls.open {
		if ls.isCut(l) {
			_ = l.Conn.Close() // Its owner sees that as a broken connection.
		}
	}
}

func (ls *links) heal(id int32) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.isolated, id)
}
