package broker

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// stopping is a stop that is under way. The replicas go first, while the metadata
// actor still serves them.
type stopping struct {
	abrupt bool
	// emptied is true once no folder is in use.
	emptied bool
	// logs has the extents of the replicas that have stopped.
	logs []datadir.LogRecord
	// waiting is nil once the stop has ended, with err.
	waiting []func(error)
	err     error
}

// Drain hands this broker's leaderships to others, as far as it can in a bounded
// time. The broker goes on answering requests.
func (n *Broker) Drain(done func()) { n.metadata.Drain(done) }

// Stop ends the actors and syncs the logs. If they are all whole, it marks the stop
// as clean, which lets the broker's replicas stay candidates for leadership.
func (n *Broker) Stop(done func(error)) { n.stop(false, done) }

// Kill ends the actors with no sync and no farewell, as if the process had died.
func (n *Broker) Kill(done func()) { n.stop(true, func(error) { done() }) }

func (n *Broker) stop(abrupt bool, done func(error)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch s := n.stopping; {
	case s == nil:
	case s.waiting == nil:
		n.config.Runtime.Go(func() { done(s.err) })
		return
	default:
		s.waiting = append(s.waiting, done)
		return
	}
	n.stopping = &stopping{abrupt: abrupt, waiting: []func(error){done}}
	for _, s := range n.routes.coordinators.keys(seat.compare) {
		n.routes.coordinators.get(s).ref.Stop(nil)
		n.routes.coordinators.remove(s)
	}
	for _, id := range n.routes.replicas.keys(messages.PartitionID.Compare) {
		n.retire(n.acting.Load().TopicByID(id.Topic).Name, id)
	}
	n.removals.retryNow()
	n.proceedWithStop()
}

// proceedWithStop stops the remaining actors once the last folder has been vacated.
func (n *Broker) proceedWithStop() {
	s := n.stopping
	if s == nil || s.emptied || len(n.folders) > 0 {
		return
	}
	s.emptied = true
	clean := !s.abrupt && !n.tainted
	finish := func() { n.stopActors(func() { n.config.Runtime.Go(func() { n.finishStop(s, clean) }) }) }
	n.config.Runtime.Go(func() {
		if s.abrupt {
			finish()
		} else {
			n.metadata.Stop(finish)
		}
	})
}

func (n *Broker) stopActors(done func()) {
	actors := n.stage.Actors()
	var left atomic.Int32
	left.Store(int32(len(actors)) + 1)
	one := func() {
		if left.Add(-1) == 0 {
			done()
		}
	}
	for _, ref := range actors {
		ref.Stop(one)
	}
	one()
}

func (n *Broker) finishStop(s *stopping, clean bool) {
	err := n.store.Close()
	if !s.abrupt {
		err = errors.Join(err, n.recordStop(s.logs, clean && err == nil))
	}
	n.mu.Lock()
	if !s.abrupt && n.tainted {
		err = errors.Join(err, errors.New("not every log closed cleanly, so the next start will check them all"))
	}
	waiting := s.waiting
	s.waiting, s.err = nil, err
	n.mu.Unlock()
	for _, done := range waiting {
		done(err)
	}
}

// recordStop leaves the next start what is known of the logs.
func (n *Broker) recordStop(logs []datadir.LogRecord, clean bool) (err error) {
	switch dir, view := n.config.Dir, n.acting.Load(); {
	case view == nil:
		// A broker that never became ready has touched no log, and is as clean as it was.
		err = dir.KeepClean()
	case clean && view.Registered():
		err = dir.MarkClean(view.BrokerEpoch, view.Level, logs)
	default:
		err = dir.RecordLogs(slices.DeleteFunc(logs, func(r datadir.LogRecord) bool { return r.Extent == datadir.Extent{} }))
	}
	if err != nil {
		return fmt.Errorf("record the stop: %w", err)
	}
	return nil
}
