package process

import (
	"errors"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
)

// clientGrace is how long a broker that has handed over its partitions goes on
// answering. In that time a busy client is told who leads now and moves there,
// instead of finding its connection gone with a request in doubt.
const clientGrace = 500 * time.Millisecond

// StopMode is a way to stop.
type StopMode uint8

const (
	// HandOver moves leadership and clients to other brokers, and then stops cleanly.
	HandOver StopMode = iota
	// Halt stops cleanly with no handover, as when a whole cluster stops together.
	Halt
	// Kill leaves the connections and the data folder as the death of the process would.
	Kill
)

// Stop stops the broker, and gives the result of Wait. The first call decides the mode.
func (s *Server) Stop(mode StopMode) error {
	s.beginStop(mode, nil)
	return s.Wait()
}

// Wait returns once the broker has stopped, with the reason unless that was a
// Stop that went well.
func (s *Server) Wait() error {
	<-s.stopped
	return s.err
}

// fail stops a broker that cannot go on. It does not block.
func (s *Server) fail(err error) { s.beginStop(Halt, err) }

func (s *Server) beginStop(mode StopMode, cause error) {
	s.stopOnce.Do(func() {
		s.stopMode, s.err = mode, cause
		close(s.stopping)
	})
}

// close undoes as much as open has done.
func (s *Server) close() error {
	var errs []error
	if s.stopMode == Kill {
		s.kill()
	} else {
		errs = append(errs, s.halt())
	}
	if s.network != nil {
		s.network.Close()
	}
	if s.ownStore != nil {
		errs = append(errs, s.ownStore.Close())
	}
	if s.dir != nil {
		errs = append(errs, s.dir.Close())
	}
	if s.http != nil {
		errs = append(errs, s.http.Close())
	}
	s.httpPort.shutdown()
	s.httpPort.wait()
	s.tls.reloading.Wait()
	return errors.Join(errs...)
}

// halt closes the connections, stops the broker and releases its node ID in the registry.
func (s *Server) halt() error {
	if s.stopMode == HandOver && s.settings.ControlledShutdown {
		s.handOver()
	}
	// Clients finish before peers, since their writes may be waiting for followers.
	s.eachClientPort((*port).shutdown)
	s.eachClientPort((*port).wait)
	s.peerPort.abort()
	s.peerPort.wait()
	if s.closeRegistry != nil {
		defer s.closeRegistry()
	}
	switch {
	case s.node != nil:
		done := make(chan error, 1)
		s.node.Stop(func(err error) { done <- err })
		return <-done
	case s.dir != nil:
		// Opening the folder removed its clean-shutdown mark, and no log has been touched since.
		return s.dir.KeepClean()
	}
	return nil
}

// kill closes the sockets first, so that nothing more is sent. Killing the broker then
// releases the connections' goroutines from whatever they wait for.
func (s *Server) kill() {
	s.eachClientPort((*port).abort)
	s.peerPort.abort()
	s.closeRegistry()
	done := make(chan struct{})
	s.node.Kill(func() { close(done) })
	<-done
	s.eachClientPort((*port).wait)
	s.peerPort.wait()
}

func (s *Server) eachClientPort(f func(*port)) {
	for _, p := range s.clientPorts {
		f(p)
	}
}

func (s *Server) handOver() {
	view := s.node.View()
	if !slices.ContainsFunc(view.Brokers, func(b *metadata.Broker) bool { return b.ID != view.Self && b.Active() }) {
		return
	}
	s.log.Info("handing leadership to other brokers")
	done := make(chan struct{})
	s.node.Drain(func() { close(done) })
	<-done
	if s.clients.count() > 0 {
		time.Sleep(clientGrace)
	}
}
