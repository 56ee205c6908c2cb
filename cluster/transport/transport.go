// Package transport moves Kafka frames between a client and a [Handler]. It bounds the
// memory that connections hold, sends responses in the order of the requests, and sends
// record batches straight from their files. It knows no individual API.
//
// [Server.ServeConn] serves a socket, and [Server.Open] a connection that is made of function
// calls. Only the first starts goroutines or reads the system's clock, so a simulation runs
// the same handlers as production does.
//
// This package is the broker's own and may change in any release.
package transport

import (
	"errors"
	"log/slog"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire"
)

var (
	// ErrWait means that a frame cannot be taken yet. It is tried again after [Pipeline.Retry].
	ErrWait = errors.New("waiting")
	// ErrSignIn is wrapped by every reason to close a connection that has not authenticated.
	ErrSignIn = errors.New("sign-in failed")
)

// Handler serves the requests of one connection. Its methods must not block. Close is called
// from any goroutine, perhaps more than once. Calls of the others never overlap.
type Handler interface {
	// Open is called first, with the pipeline through which the handler answers.
	Open(pipeline *Pipeline)
	// CheckSize may refuse a frame of size bytes, or give [ErrWait], before the frame is read.
	// start is the part that has arrived, which may be empty.
	CheckSize(size int, start []byte) error
	// Cost estimates the memory that a request needs beside its frame, or refuses it. The memory
	// is reserved until the request is answered or, if mayWait is set, only until it has started.
	Cost(frame []byte) (bytes int, mayWait bool, err error)
	// Offer starts the request in frame, which lies in buffer, or reports that it has to wait.
	// The transport runs carrier afterwards.
	Offer(frame []byte, buffer *wire.Buffer, carrier *stage.Carrier) (taken bool)
	Close()
}

// Server holds what one broker's connections share. Without any, it has no goroutine.
type Server struct {
	Runtime stage.Runtime
	Logger  *slog.Logger
	// Settings gives the broker's current settings.
	Settings func() *settings.Broker

	// Followers have their own pool, so that producers which wait for replication cannot
	// keep it from happening.
	clientFrames, followerFrames creditPool
	// work is for clients' decoded requests and large responses.
	work creditPool
}

// CreditInUse gives the bytes that connections hold within the limits.
func (s *Server) CreditInUse() (bytes int64) {
	for _, pool := range []*creditPool{&s.clientFrames, &s.followerFrames, &s.work} {
		pool.mu.Lock()
		bytes += pool.used
		pool.mu.Unlock()
	}
	return bytes
}
