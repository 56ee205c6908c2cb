package history_test

import (
	"fmt"

	"github.com/troupe-mq/troupe/testkit/history"
)

func Example() {
	h := history.New()
	orders := h.Partition("orders-0", history.Settings{MinISR: 2})
	producer := h.Producer("checkout", history.Idempotent)

	first, second := producer.Send(orders, 0), producer.Send(orders, 0)
	h.Acknowledge(first, 0)
	h.Acknowledge(second, 1)
	h.Lose(3, history.PowerLoss)

	orders.Final([]history.Record{{Offset: 0, Value: first}}, history.End{LastStable: 1, HighWatermark: 1})
	fmt.Println(h.Check().Err())
	// Output: lost write: orders-0: value 2 was acknowledged at offset 1, and is gone
}
