package replica_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestALeaderWithoutRoomRefusesClientsAndStoresNothing(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fill(1)
	const everything = 1<<63 - 1
	b.room.Wrote(everything, nil)
	b.room.Wrote(1, nil)
	b.expectError(b.produce(true, record(nil)), kerr.KafkaStorageError)
	b.room.Wrote(-1<<40, nil)
	b.expectAt(b.produce(true, record(nil)), 1)
	b.expectNoReport()
}
