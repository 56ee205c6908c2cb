package broker

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// statusTimeout is how long another broker has to give its status.
	statusTimeout = 2 * time.Second
	// diskTimeout is how long a status waits to hear of the disk.
	diskTimeout = time.Second
)

// StatusOf asks any broker of the cluster, this one included, for its status. It does
// not block, and calls reply once, on any goroutine, within a few seconds.
func (n *Broker) StatusOf(id messages.NodeID, ask *stats.Request, reply func(*stats.Broker, error)) {
	if id == n.config.ID {
		n.status(ask, func(status *stats.Broker) { reply(status, nil) })
		return
	}
	var broker *metadata.Broker
	if view := n.View(); view != nil {
		broker = view.Broker(id)
	}
	if broker == nil || n.config.Network == nil {
		reply(nil, fmt.Errorf("the cluster has no broker %d", id))
		return
	}
	timeout := statusTimeout
	if ask.CheckRegistry {
		timeout = proofTimeout + diskTimeout
	}
	n.config.Network.Call(broker.PeerAddress, ask, timeout, func(answer peer.Message, err error) {
		status, _ := answer.(*stats.Broker)
		if err == nil && (status == nil || status.Node != id) {
			err = errors.New("something else answers at its peer address")
		}
		if err != nil {
			reply(nil, fmt.Errorf("ask broker %d for its status: %w", id, err))
			return
		}
		reply(status, nil)
	})
}

// status takes no lock that an actor holds for longer than a few instructions.
func (n *Broker) status(ask *stats.Request, reply func(*stats.Broker)) {
	n.measureDisk(func(disk stats.Disk) {
		s := &stats.Broker{Node: n.config.ID, UnixMilli: n.config.Runtime.UnixMilli(), StartedAt: n.startedAt, Disk: disk}
		s.Disk.State = n.DiskState()
		if view := n.acting.Load(); view != nil {
			s.Incarnation = view.Incarnation
		}
		n.readLedger(ask, s)
		for _, api := range n.gateway.Stats() {
			if api.Name == kafkaapi.FollowerFetch {
				continue
			}
			s.Requests += api.Requests
			for _, e := range api.Errors {
				s.Errors += e.Count
			}
		}
		for _, restarts := range n.stage.Restarts() {
			s.Restarts += restarts
		}
		if ask.Actors {
			for _, ref := range n.stage.Actors() {
				s.Actors = append(s.Actors, ref.Status())
			}
		}
		if !ask.CheckRegistry {
			reply(s)
			return
		}
		s.Unusable = n.unusableReplicas()
		n.prove(ask.Fresh, func(proof *stats.RegistryCheck) {
			s.RegistryCheck = proof
			reply(s)
		})
	})
}

// diskProbe has at most one measurement under way, so a disk that hangs holds one goroutine.
type diskProbe struct {
	mu sync.Mutex
	// serial counts the measurements that have ended. overdue implies running.
	serial           int64
	running, overdue bool
	waiting          []func(stats.Disk)
}

func (n *Broker) measureDisk(then func(stats.Disk)) {
	p := &n.disk
	silent := stats.Disk{Dir: n.config.Dir.Path(), Error: "the disk does not answer"}
	p.mu.Lock()
	if p.overdue {
		p.mu.Unlock()
		n.config.Runtime.Go(func() { then(silent) })
		return
	}
	p.waiting = append(p.waiting, then)
	serial, running := p.serial, p.running
	p.running = true
	p.mu.Unlock()
	if running {
		return
	}

	timer := n.config.Runtime.AfterFunc(diskTimeout, func() { p.settle(serial, silent, false) })
	n.config.Runtime.Go(func() {
		dir, total, usable, err := n.DiskSpace()
		timer.Stop()
		disk := stats.Disk{Dir: dir, TotalBytes: total, UsableBytes: usable}
		if err != nil {
			disk = stats.Disk{Dir: dir, Error: err.Error()}
		}
		p.settle(serial, disk, true)
	})
}

// settle answers those who wait for a measurement, which has ended or else is overdue.
func (p *diskProbe) settle(serial int64, disk stats.Disk, ended bool) {
	p.mu.Lock()
	if serial != p.serial {
		p.mu.Unlock()
		return
	}
	waiting := p.waiting
	p.waiting, p.running, p.overdue = nil, !ended, !ended
	if ended {
		p.serial++
	}
	p.mu.Unlock()
	for _, then := range waiting {
		then(disk)
	}
}
