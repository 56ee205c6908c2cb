package txn

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/heap"
)

// FuzzTransactionRecord checks that a key or a state which can be read survives being written again.
func FuzzTransactionRecord(f *testing.F) {
	f.Add(encodeKey("billing"))
	f.Add((&state{previous: noProducer}).encode())
	f.Add((&state{
		status: kmsg.TransactionStateOngoing, holder: producer{7, 1}, previous: producer{6, 9}, implicit: true,
		partitions: []partition{{"a", 0}, {"a", 1}, {"b", 0}},
	}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		heap.Within(t, 1000*len(data), func() {
			if id, err := decodeKey(data); err == nil {
				if again, err := decodeKey(encodeKey(id)); again != id || err != nil {
					t.Fatalf("%q came back as %q, %v", id, again, err)
				}
			}
			if s, err := decodeState(data); err == nil {
				if again, err := decodeState(s.encode()); !reflect.DeepEqual(again, s) {
					t.Fatalf("%+v came back as %+v, %v", s, again, err)
				}
			}
		})
	})
}
