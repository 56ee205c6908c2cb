package txn

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// peerTimeout is longer than the other broker's own timeouts, so that its error arrives first.
const peerTimeout = queueTimeout + commitTimeout + time.Second

// Broker is where a router finds actors. Each mailbox is nil if there is no such actor here.
type Broker interface {
	Replica(partition messages.PartitionID) messages.Mailbox
	Coordinator(kind *coordination.Kind, index int32) messages.Mailbox
}

// Router sends partition leaders' verification requests to coordinators, and coordinators' markers to
// partition leaders, on this broker or another. It keeps no state and retries nothing. No method blocks,
// and each replies exactly once, on any goroutine.
type Router struct {
	Broker Broker
	// View gives metadata that is no older than any actor's, or nil before there is any.
	View func() *metadata.View
	// Network is nil for a lone broker.
	Network   peer.Network
	UnixMilli func() int64
}

// VerifyPartition asks a transaction's coordinator whether the transaction includes a partition.
func (c *Router) VerifyPartition(request *peer.VerifyPartition, reply func(peer.PartitionVerified)) {
	view := c.View()
	_, leader, _ := coordination.Transactions.Locate(view, request.Transaction.ID)
	c.call(view, leader, request, func(answer peer.Message) {
		if verified, ok := answer.(*peer.PartitionVerified); ok {
			reply(*verified)
		} else {
			reply(peer.PartitionVerified{Code: kerr.CoordinatorNotAvailable.Code})
		}
	})
}

// WriteMarkers has a leader write markers, and gives a code for each target.
func (c *Router) WriteMarkers(leader messages.NodeID, request *peer.WriteMarkers, reply func([]messages.Code)) {
	c.call(c.View(), leader, request, func(answer peer.Message) {
		if written, ok := answer.(*peer.MarkersWritten); ok && len(written.Codes) == len(request.Targets) {
			reply(written.Codes)
		} else {
			reply(slices.Repeat([]messages.Code{kerr.NetworkException.Code}, len(request.Targets)))
		}
	})
}

// call sends a request to a broker, and replies with its answer or with nil.
func (c *Router) call(view *metadata.View, node messages.NodeID, request peer.Message, reply func(peer.Message)) {
	switch broker := view.Broker(node); {
	case node == view.Self:
		c.ServePeer(request, reply)
	case broker == nil || c.Network == nil:
		reply(nil)
	default:
		c.Network.Call(broker.PeerAddress, request, peerTimeout, func(answer peer.Message, _ error) { reply(answer) })
	}
}

// ServePeer is the [peer.Handler] for [*peer.VerifyPartition] and [*peer.WriteMarkers].
func (c *Router) ServePeer(request peer.Message, reply func(peer.Message)) {
	if c.View() == nil {
		reply(nil)
		return
	}
	switch request := request.(type) {
	case *peer.VerifyPartition:
		c.serveVerify(request, reply)
	case *peer.WriteMarkers:
		c.serveMarkers(request, reply)
	default:
		reply(nil)
	}
}

// verifyRequest and internalResponse let the broker's own requests travel in a [coordination.Call], so
// that the journal holds them during a load and aborts them after a failure. They are never encoded.
type (
	verifyRequest struct {
		kmsg.AddPartitionsToTxnRequest
		*peer.VerifyPartition
	}
	internalResponse struct {
		kmsg.AddPartitionsToTxnResponse
		code     messages.Code
		position messages.CoordinatorPosition
	}
)

// internalCall makes a call that replies with the code aborted if no coordinator answers it.
func internalCall(request kmsg.Request, aborted *kerr.Error, reply func(*internalResponse)) *coordination.Call {
	return &coordination.Call{
		Request: request,
		Refusal: func(_ kmsg.Request, code messages.Code) kmsg.Response { return &internalResponse{code: code} },
		Reply: func(response kmsg.Response) {
			answer, _ := response.(*internalResponse)
			reply(cmp.Or(answer, &internalResponse{code: aborted.Code}))
		},
	}
}

func (c *Router) serveVerify(request *peer.VerifyPartition, reply func(peer.Message)) {
	var coordinator messages.Mailbox
	if index, _, exists := coordination.Transactions.Locate(c.View(), request.Transaction.ID); exists {
		coordinator = c.Broker.Coordinator(coordination.Transactions, index)
	}
	verify := &verifyRequest{VerifyPartition: request}
	verify.Version = verify.MaxVersion() // so that the answer may be PRODUCER_FENCED
	deliver(coordinator, internalCall(verify, kerr.NotCoordinator, func(r *internalResponse) {
		reply(&peer.PartitionVerified{Code: r.code, Position: r.position})
	}))
}

func (c *Router) serveMarkers(request *peer.WriteMarkers, reply func(peer.Message)) {
	written := &peer.MarkersWritten{Codes: make([]messages.Code, len(request.Targets))}
	var pending atomic.Int64
	pending.Store(int64(len(request.Targets)) + 1)
	finishOne := func() {
		if pending.Add(-1) == 0 {
			reply(written)
		}
	}
	for i, target := range request.Targets {
		c.writeMarker(request, target, func(code messages.Code) {
			written.Codes[i] = code
			finishOne()
		})
	}
	finishOne()
}

func (c *Router) writeMarker(request *peer.WriteMarkers, target peer.MarkerTarget, reply func(messages.Code)) {
	switch topic := c.View().TopicByID(target.Partition.Topic); {
	case topic.Partition(target.Partition.Index) == nil:
		reply(kerr.UnknownTopicOrPartition.Code)
	case topic.Name == coordination.Transactions.Topic:
		reply(kerr.InvalidTopicException.Code)
	case topic.Name == coordination.Groups.Topic:
		c.writeOffsetsMarker(request, target, reply)
	default:
		marker := batch.Marker{
			ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch,
			CoordinatorEpoch: request.Position.CoordinatorEpoch, Commit: request.Commit,
		}
		deliver(c.Broker.Replica(target.Partition), &messages.Append{
			Batch: marker.Build(c.UnixMilli()), Origin: messages.FromCoordinator, DecisionOffset: request.Position.Offset,
			LeaderEpoch: target.LeaderEpoch, WaitForCommit: true, Timeout: commitTimeout,
			Reply: func(appended messages.Appended) { reply(appended.Code) },
		})
	}
}

// writeOffsetsMarker goes through the group coordinator, which alone writes to its partition.
func (c *Router) writeOffsetsMarker(request *peer.WriteMarkers, target peer.MarkerTarget, reply func(messages.Code)) {
	// The view is read after the coordinator is looked up, so the coordinator's leader epoch cannot be
	// later than the one that is checked here.
	coordinator := c.Broker.Coordinator(coordination.Groups, target.Partition.Index)
	if p := c.View().Partition(target.Partition); p == nil || p.LeaderEpoch != target.LeaderEpoch {
		coordinator = nil
	}
	call := internalCall(&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: request.ProducerID, ProducerEpoch: request.ProducerEpoch,
		Committed: request.Commit, CoordinatorEpoch: request.Position.CoordinatorEpoch,
	}}}, kerr.NotLeaderForPartition, func(r *internalResponse) { reply(r.code) })
	call.DecisionOffset = request.Position.Offset
	deliver(coordinator, call)
}

func deliver(to messages.Mailbox, message messages.Aborter) {
	if to == nil {
		message.Abort()
	} else {
		to.Send(message)
	}
}
