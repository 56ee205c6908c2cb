package txn

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/coordination"
)

func (c *coordinator) describe(call *coordination.Call, request *kmsg.DescribeTransactionsRequest) kmsg.Response {
	response := call.Refusal(request, kerr.TransactionalIDNotFound.Code).(*kmsg.DescribeTransactionsResponse)
	for i, id := range request.TransactionalIDs {
		out, t := &response.TransactionStates[i], c.transactions[id]
		if id == "" {
			out.ErrorCode = kerr.InvalidRequest.Code
		}
		if t == nil || t.state == nil {
			continue
		}
		s := t.state
		out.ErrorCode, out.State, out.TimeoutMillis, out.StartTimestamp = 0, s.status.String(), s.timeoutMillis, s.started
		out.ProducerID, out.ProducerEpoch = s.holder.id, s.holder.epoch
		partitions := s.partitions
		if t.markerProgress != nil { // The partitions that still lack a marker are the ones that hold the transaction up.
			partitions = nil
			for _, marker := range t.markerProgress.pending {
				partitions = append(partitions, marker.partition)
			}
		}
		byTopic(partitions, func(topic string, indexes []int32) {
			out.Topics = append(out.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: indexes})
		})
	}
	return response
}

func (c *coordinator) list(request *kmsg.ListTransactionsRequest) kmsg.Response {
	response, filter := ParseFilter(request)
	if response.ErrorCode != 0 {
		return response
	}
	for _, id := range c.ids() {
		if s := c.transactions[id].state; s != nil && filter.passes(id, s, c.now.UnixMilli) {
			response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: id, ProducerID: s.holder.id, TransactionState: s.status.String(),
			})
		}
	}
	return response
}

// Filter is what a ListTransactions asks for.
type Filter struct {
	// statuses is nil for any.
	statuses  map[kmsg.TransactionState]bool
	producers []int64
	minAge    int64
	pattern   *regexp.Regexp
}

// ParseFilter gives a request's filter, and the response with no transaction in it.
func ParseFilter(request *kmsg.ListTransactionsRequest) (*kmsg.ListTransactionsResponse, Filter) {
	response := request.ResponseKind().(*kmsg.ListTransactionsResponse)
	f := Filter{producers: slices.Sorted(slices.Values(request.ProducerIDFilters)), minAge: request.DurationFilterMillis}
	if len(request.StateFilters) > 0 {
		f.statuses = map[kmsg.TransactionState]bool{}
	}
	for _, name := range request.StateFilters {
		if status, err := kmsg.ParseTransactionState(name); err == nil && status.String() == name {
			f.statuses[status] = true
		} else {
			response.UnknownStateFilters = append(response.UnknownStateFilters, name)
		}
	}
	if pattern := request.TransactionalIDPattern; pattern != nil && *pattern != "" {
		var err error
		if f.pattern, err = regexp.Compile(*pattern); err != nil {
			response.ErrorCode = kerr.InvalidRegularExpression.Code
		} else {
			f.pattern.Longest()
		}
	}
	return response, f
}

func (f *Filter) passes(id string, s *state, unixMilli int64) bool {
	if _, listed := slices.BinarySearch(f.producers, s.holder.id); !listed && len(f.producers) > 0 {
		return false
	}
	if f.statuses != nil && !f.statuses[s.status] || f.minAge >= 0 && unixMilli-s.started <= f.minAge {
		return false
	}
	return f.pattern == nil || f.pattern.FindString(id) == id
}
