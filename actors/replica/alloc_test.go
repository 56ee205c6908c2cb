package replica_test

import (
	"testing"

	"github.com/troupe-mq/troupe/messages"
)

// What a wake costs, in the simulated runtime too, is shared by the requests that it serves.
func TestAllocationsForEachRequest(t *testing.T) {
	const requests = 200
	b, data, served := start(t, self, nodes{self}, 1), record(nil), 0
	appends, reads := make([]messages.Append, requests), make([]messages.Read, requests)
	appended := func(answer messages.Appended) {
		if answer.Code == 0 {
			served++
		}
	}
	read := func(answer messages.Records) {
		if answer.Lease != nil {
			answer.Lease.Release()
			served++
		}
	}
	perAppend := testing.AllocsPerRun(4, func() {
		for i := range appends {
			appends[i] = messages.Append{Batch: data, Origin: messages.FromClient, LeaderEpoch: messages.AnyEpoch, WaitForCommit: true, Reply: appended}
			b.replica.Send(&appends[i])
		}
		b.Settle()
	}) / requests
	perRead := testing.AllocsPerRun(4, func() {
		for i := range reads {
			reads[i] = consumerRead(int64(i))
			reads[i].MaxBytes, reads[i].AtLeastOne, reads[i].Reply = 1, true, read
			b.replica.Send(&reads[i])
		}
		b.Settle()
	}) / requests
	// A read allocates its lease.
	if served != 2*5*requests || perAppend >= 0.5 || perRead >= 1.9 {
		t.Errorf("served %d requests, with %v allocations for an append and %v for a read", served, perAppend, perRead)
	}
}
