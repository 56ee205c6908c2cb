package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

var openStates = []string{"Ongoing", "PrepareCommit", "PrepareAbort"}

// Transaction is one that is open.
type Transaction struct {
	// ID is the producer's TransactionalID.
	ID         string
	ProducerID int64
	// State is Kafka's name for it: "Ongoing", "PrepareCommit" or "PrepareAbort".
	State string
	// The broker aborts it once Timeout has passed since Started.
	Started time.Time
	Timeout time.Duration
	// Partitions are those that it has written to, in order.
	Partitions []TopicPartition
}

// Transactions lists the open transactions, in order of ID.
func (a *Admin) Transactions(ctx context.Context) ([]Transaction, error) {
	open, err := listFromAll(ctx, a, "listing transactions", a.transactionsOf)
	slices.SortFunc(open, func(a, b Transaction) int { return cmp.Compare(a.ID, b.ID) })
	return open, err
}

func (a *Admin) transactionsOf(ctx context.Context, m *cluster.Metadata, coordinator int32) (open []Transaction, err error) {
	list, describe := kmsg.NewPtrListTransactionsRequest(), kmsg.NewPtrDescribeTransactionsRequest()
	list.StateFilters = openStates
	err = askBroker(ctx, a, m, coordinator, list, func(r *kmsg.ListTransactionsResponse) error {
		for _, t := range r.TransactionStates {
			describe.TransactionalIDs = append(describe.TransactionalIDs, t.TransactionalID)
		}
		return cluster.Err(r.ErrorCode, nil)
	})
	if err != nil || len(describe.TransactionalIDs) == 0 {
		return nil, err
	}
	err = askBroker(ctx, a, m, coordinator, describe, func(r *kmsg.DescribeTransactionsResponse) error {
		for _, t := range r.TransactionStates {
			if t.ErrorCode != 0 && t.ErrorCode != kerr.TransactionalIDNotFound.Code {
				return cluster.Err(t.ErrorCode, nil)
			}
			if !slices.Contains(openStates, t.State) {
				continue // It has ended since it was listed.
			}
			one := Transaction{t.TransactionalID, t.ProducerID, t.State, timeAt(t.StartTimestamp), time.Duration(t.TimeoutMillis) * time.Millisecond, nil}
			for _, topic := range t.Topics {
				for _, partition := range topic.Partitions {
					one.Partitions = append(one.Partitions, TopicPartition{topic.Topic, partition})
				}
			}
			slices.SortFunc(one.Partitions, byTopicThenPartition)
			open = append(open, one)
		}
		return nil
	})
	return open, err
}
