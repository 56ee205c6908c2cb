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

func TestConsumeFailsIfItsOffsetWasDeleted(t *testing.T) {
	_, sh := start(t)
	sh.Input("a\nb\nc\n").OK("produce", "t")
	sh.Check(sh.Client().Admin().DeleteRecords(t.Context(), client.TopicPartition{Topic: "t"}, 2))
	if r := sh.Run("consume", "t", "--offset", "1", "--until-end"); r.Code != cli.ExitFailure || r.Stdout != "c\n" || !strings.Contains(r.Stderr, "from offset 1 on") {
		t.Errorf("got %+v", r)
	}
	sh.Prints("c\n", "consume", "t", "--offset", "-10", "--until-end")
}

func TestConsumeFailsOnceIfAPartitionWasEmptiedAheadOfItsGroup(t *testing.T) {
	_, sh := start(t)
	sh.Input("a\nb\nc\n").OK("produce", "t")
	sh.Prints("a\n", "consume", "t", "--group", "g", "--max", "1")
	sh.Check(sh.Client().Admin().DeleteRecords(t.Context(), client.TopicPartition{Topic: "t"}, 3))
	if r := sh.Run("consume", "t", "--group", "g", "--until-end"); r.Code != cli.ExitFailure || !strings.Contains(r.Stderr, "from offset 1 on") {
		t.Errorf("got %+v", r)
	}
	sh.Prints("", "consume", "t", "--group", "g", "--until-end")
	sh.Prints("", "consume", "t", "--group", "new", "--until-end")
}

func TestConsumeTellsAnOffsetBeyondTheEndFromADeletedOne(t *testing.T) {
	_, sh := start(t)
	sh.Input("a\nb\n").OK("produce", "t")
	sh.Check(sh.Client().Admin().SetGroupOffsets(t.Context(), "g", map[client.TopicPartition]client.Offset{{Topic: "t"}: {Next: 50}}))
	if r := sh.Run("consume", "t", "--group", "g", "--until-end"); r.Code != 0 || r.Stdout != "a\nb\n" || !strings.Contains(r.Stderr, "offset 50 is beyond the end of t-0") {
		t.Errorf("got %+v", r)
	}
}
