//go:build integration

package interop

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The Java client speaks version 2 of the transaction protocol, and librdkafka the older one.
func TestTransactionsAndTheirTool(t *testing.T) {
	t.Parallel()
	c, b := startBroker(t)
	c.CreateTopic("ledger", 1, 1)
	seen := rig.Output(t, "", rig.Java(rig.CompileJava(t, "testdata/Teller.java"), "Teller", b.Addr)...)
	wantLines(t, "the Java program", linesOf(seen, "saw "), []string{"ProducerFencedException", "offset 3", "entry-1", "entry-3", "heir"})

	rig.Output(t, "behind\n", kcat(t, b, "-P", "-t", "ledger", "-X", "transactional.id=kcat")...)
	committed := func() []string {
		return strings.Fields(rig.Output(t, "", kcat(t, b, "-C", "-e", "-q", "-t", "ledger", "-X", "isolation.level=read_committed")...))
	}
	wantLines(t, "committed before the abort", committed(), []string{"entry-1", "entry-3", "heir"})

	transactions := func(args string) string {
		return rig.Output(t, "", rig.Tool(t, "TransactionsCommand", strings.Fields("--bootstrap-server "+b.Addr+" "+args)...)...)
	}
	wantMatch(t, transactions("list"), `^teller\s+1\s+\d+\s+CompleteCommit`, `^kcat\s+1\s+\d+\s+CompleteCommit`, `^stuck\s+1\s+\d+\s+Ongoing`)
	wantMatch(t, transactions("describe --transactional-id stuck"), `^1\s+stuck\s+\d+\s+0\s+Ongoing\s+600000\s+\d+\s+\d+\s+ledger-0`)
	// Six transactions of a record and a marker come before the open one.
	wantMatch(t, transactions("describe-producers --topic ledger --partition 0"), `^\d+\s+0\s+-1\s+0\s+\d+\s+12\s*$`)
	wantLines(t, "hanging", linesOf(transactions("find-hanging --broker-id 1 --max-transaction-timeout 0"), "ledger"), nil)
	transactions("abort --topic ledger --partition 0 --start-offset 12")
	wantLines(t, "committed after the abort", committed(), []string{"entry-1", "entry-3", "heir", "behind"})
	transactions("forceTerminateTransaction --transactionalId stuck")
	described, err := rig.Request(b.Addr, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"stuck"}})
	rig.Check(t, err)
	wantMatch(t, described.(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State, `^Empty$`)
}
