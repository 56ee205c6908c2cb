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
	var open []Transaction
	err := a.retry(ctx, "listing transactions", func(ctx context.Context) error {
		m, err := a.describe(ctx, nil)
		if err != nil {
			return err
		}
		open = nil
		for id := range m.Brokers {
			some, err := a.transactionsOf(ctx, m, id)
			if err != nil {
				return err
			}
			open = append(open, some...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(open, func(a, b Transaction) int { return cmp.Compare(a.ID, b.ID) })
	return open, nil
}

func (a *Admin) transactionsOf(ctx context.Context, m *cluster.Metadata, coordinator int32) ([]Transaction, error) {
	list := kmsg.NewPtrListTransactionsRequest()
	list.StateFilters = openStates
	answer, err := a.askBroker(ctx, m, coordinator, list)
	if err != nil {
		return nil, err
	}
	listed := answer.(*kmsg.ListTransactionsResponse)
	if err := cluster.Err(listed.ErrorCode, nil); err != nil || len(listed.TransactionStates) == 0 {
		return nil, err
	}
	describe := kmsg.NewPtrDescribeTransactionsRequest()
	for _, t := range listed.TransactionStates {
		describe.TransactionalIDs = append(describe.TransactionalIDs, t.TransactionalID)
	}
	if answer, err = a.askBroker(ctx, m, coordinator, describe); err != nil {
		return nil, err
	}
	var open []Transaction
	for _, t := range answer.(*kmsg.DescribeTransactionsResponse).TransactionStates {
		if t.ErrorCode != 0 && t.ErrorCode != kerr.TransactionalIDNotFound.Code {
			return nil, cluster.Err(t.ErrorCode, nil)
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
	return open, nil
}
