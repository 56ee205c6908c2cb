package records_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

func TestConsumeFailsIfRecordsAreDeletedUnderIt(t *testing.T) {
	cluster, sh := start(t)
	sh.Input("a\nb\nc\n").OK("produce", "t")
	trap := cluster.StallNext(kmsg.Fetch)
	consuming := sh.Start("consume", "t", "--until-end")
	trap.Wait()
	sh.Check(sh.Client().Admin().DeleteRecords(t.Context(), client.TopicPartition{Topic: "t"}, 2))
	trap.Release()
	if r := consuming.Wait(); r.Code != cli.ExitFailure || r.Stdout != "c\n" || !strings.Contains(r.Stderr, "t-0, from offset 0 on, were deleted") {
		t.Errorf("got %+v", r)
	}
}

func TestConsumeFailsOnceIfItsGroupHasMissedRecords(t *testing.T) {
	_, sh := start(t)
	sh.Input("a\nb\nc\n").OK("produce", "t")
	sh.Prints("a\n", "consume", "t", "--group", "g", "--max", "1")
	sh.Check(sh.Client().Admin().DeleteRecords(t.Context(), client.TopicPartition{Topic: "t"}, 2))
	if r := sh.Run("consume", "t", "--group", "g", "--until-end"); r.Code != cli.ExitFailure || r.Stdout != "c\n" || !strings.Contains(r.Stderr, "from offset 1 on") {
		t.Errorf("got %+v", r)
	}
	sh.Prints("", "consume", "t", "--group", "g", "--until-end")
}
