package export

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
)

func TestAnyBytesSurvive(t *testing.T) {
	eachFormat(t, 2, func(f *fixture) {
		every := make([]byte, 256)
		for i := range every {
			every[i] = byte(i)
		}
		samples := [][]byte{nil, {}, every, every[:128], []byte("naïve \u2028 \"<q>\"\r\n"), []byte("\xed\xa0\x80"), []byte("null"), bytes.Repeat(every, 100)}
		var records []*kgo.Record
		for i, key := range samples {
			for _, value := range samples {
				r := &kgo.Record{Key: key, Value: value, Timestamp: time.UnixMilli(int64(i))}
				for range i % 3 {
					r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(key), Value: value}, kgo.RecordHeader{Key: "", Value: key})
				}
				records = append(records, r)
			}
		}
		f.send(f.client, records...)
		if r := f.export(); r.Records != 64 || r.Files != 1 || r.Bytes != must(os.Stat(filepath.Join(f.out, "partition=0", fileName(span{0, 63}, f.format)))).Size() {
			f.Errorf("the result is %+v", r)
		}
		f.verify("0-63")
	})
}

func TestLaterRunsAddWhatIsMissing(t *testing.T) {
	f := setUp(t, "jsonl", 6)
	for p := range int32(6) {
		f.send(f.client, numbered(p, 5)...)
	}
	if r := f.sh.Terminal("").Run(f.args("--file-size", "200")...); !strings.Contains(r.Stderr, "of 30") || !strings.Contains(r.Stdout, "Exported orders") {
		t.Errorf("on a terminal: %+v", r)
	}
	f.verify("0-1 2-3 4-4")
	if out := f.sh.OK(f.args()...); !strings.Contains(out, "Nothing new") {
		t.Errorf("a second run says %q", out)
	}

	f.check(must(f.admin.CreatePartitions(f.Context(), 1, "orders")).Error())
	f.send(f.connect(), append(numbered(0, 3), numbered(6, 1)...)...)
	f.check(os.Remove(filepath.Join(f.out, "partition=0", fileName(span{2, 3}, f.format))))
	if r := f.export(); r.Records != 6 {
		t.Errorf("a third run gives %+v", r)
	}
	f.verify("0-1 2-3 4-4 5-7")
}

func TestEndsAreFixedAndTheFolderIsLocked(t *testing.T) {
	f := setUp(t, "jsonl", 1)
	f.send(f.client, numbered(0, 5)...)
	fetch := f.cluster.StallNext(kmsg.Fetch)
	first := f.sh.Start(f.args()...)
	fetch.Wait()
	f.fails("another export is writing")
	f.check(f.client.ProduceSync(f.Context(), numbered(0, 5)...).FirstErr())
	fetch.Release()
	if r := first.Wait(); r.Code != cli.ExitOK {
		t.Fatalf("%+v", r)
	}
	f.verify("0-4")
}

// A run asks for Metadata before it publishes a file, so holding that request finds it with a temporary file open.
func TestKilledRunsLeaveNoGapOrOverlap(t *testing.T) {
	eachFormat(t, 3, func(f *fixture) {
		for p := range int32(3) {
			f.send(f.client, numbered(p, 120)...)
		}
		f.client.Close()
		count := func() (n int) {
			for p, want := range f.want {
				_, got := f.files(p)
				n += len(got)
				if len(got) > len(want) || len(got) > 0 && got[len(got)-1].Offset != int64(len(got)-1) {
					f.Fatalf("partition %d has %d records, up to offset %d", p, len(got), got[len(got)-1].Offset)
				}
			}
			return n
		}
		for round := range 4 {
			before, held := count(), f.cluster.StallNext(kmsg.Metadata)
			run := exec.CommandContext(f.Context(), os.Args[0], f.args("-b", f.cluster.Bootstrap(), "--file-size", fmt.Sprint(500+100*round))...)
			run.Env = append(os.Environ(), asCommand+"=1")
			f.check(run.Start())
			for held.Wait(); count() == before; held.Wait() {
				next := f.cluster.StallNext(kmsg.Metadata)
				held.Release()
				held = next
			}
			f.check(run.Process.Kill())
			if err := run.Wait(); err == nil || count() == 360 {
				f.Fatalf("the run ended before it was killed")
			}
			held.Release()
		}
		if before, r := count(), f.export(); before+int(r.Records) != 360 {
			f.Errorf("after %d records the last run added %+v", before, r)
		}
		f.verify()
	})
}

func TestOnlyCommittedRecords(t *testing.T) {
	f := setUp(t, "parquet", 1)
	producer := f.connect(kgo.TransactionalID("billing"))
	begin := func(commit bool) {
		f.check(producer.BeginTransaction())
		if commit {
			f.send(producer, numbered(0, 2)...)
		} else {
			f.check(producer.ProduceSync(f.Context(), numbered(0, 2)...).FirstErr())
		}
	}
	end := func(commit bool, stable int64) {
		f.check(producer.EndTransaction(f.Context(), kgo.TransactionEndTry(commit)))
		f.await("the marker", func() bool {
			return must(f.admin.ListCommittedOffsets(f.Context(), "orders"))["orders"][0].Offset == stable
		})
	}
	for i, commit := range []bool{false, true, false} {
		begin(commit)
		end(commit, int64(3*i+3))
	}
	begin(false)
	f.export()
	f.verify("0-8")

	// These offsets get no file, and their deletion is no loss.
	end(false, 12)
	f.export()
	f.deleteBefore(0, 12)
	begin(true)
	if r := f.export(); r.Records != 0 {
		t.Errorf("an open transaction gave %+v", r)
	}
	end(true, 15)
	f.export()
	f.verify("0-8 12-14")
}

func TestCompactionGapsAreNoLoss(t *testing.T) {
	f := setUp(t, "jsonl", 1, "cleanup.policy=compact", "internal.segment.bytes=100", "min.cleanable.dirty.ratio=0.01")
	for _, key := range "aabbbcccz" {
		f.send(f.client, &kgo.Record{Key: []byte{byte(key)}, Value: []byte("v")})
	}
	all := f.want[0]
	f.want[0] = []record{all[1], all[4], all[7], all[8]}
	f.await("compaction", func() bool {
		f.check(os.RemoveAll(f.out))
		return f.export("--file-size", "1").Records == 4
	})
	f.verify("0-3 4-6 7-7 8-8")
}

func TestRetentionThatOvertakesTheExport(t *testing.T) {
	f := setUp(t, "jsonl", 1)
	f.send(f.client, numbered(0, 5)...)
	f.deleteBefore(0, 2)
	f.export()
	f.send(f.client, numbered(0, 5)...)
	f.deleteBefore(0, 8)
	f.fails("offsets 5 to 7 of orders-0 were deleted before they were exported: pass --skip-lost")
	if r := f.export("--skip-lost"); r.LostOffsets != 3 || r.Records != 2 {
		t.Errorf("got %+v", r)
	}
	f.export()
	f.want[0] = slices.Concat(f.want[0][2:5], f.want[0][8:])
	f.verify("2-4 8-9")

	// A fetch brings one of these, and they go between the first fetch and the second.
	for range 3 {
		f.send(f.client, &kgo.Record{Value: make([]byte, 600_000)})
	}
	first, second := f.cluster.StallNext(kmsg.Fetch), f.cluster.StallNext(kmsg.Fetch)
	run := f.sh.Start(f.args()...)
	first.Wait()
	first.Release()
	second.Wait()
	f.deleteBefore(0, 13)
	second.Release()
	if r := run.Wait(); r.Code != cli.ExitFailure || !strings.Contains(r.Stderr, "offsets 11 to 12") {
		t.Errorf("got %+v", r)
	}
	f.want[0] = f.want[0][:6]
	f.verify("2-4 8-9 10-10")
	if r := f.export("--skip-lost"); r.LostOffsets != 2 {
		t.Errorf("got %+v", r)
	}
}

func TestTopicMadeAgain(t *testing.T) {
	f := setUp(t, "jsonl", 1)
	f.send(f.client, numbered(0, 5)...)
	f.export()
	f.check(f.client.ProduceSync(f.Context(), numbered(0, 5)...).FirstErr())
	fetch := f.cluster.StallNext(kmsg.Fetch)
	run := f.sh.Start(f.args()...)
	fetch.Wait()
	must(f.admin.DeleteTopic(f.Context(), "orders"))
	f.cluster.CreateTopic("orders", 1)
	f.check(f.connect().ProduceSync(f.Context(), numbered(0, 20)...).FirstErr())
	fetch.Release()
	if r := run.Wait(); r.Code != cli.ExitFailure || !strings.Contains(r.Stderr, "made again during the export") {
		t.Errorf("got %+v", r)
	}
	f.fails("deleted and made again since")
	f.verify("0-4")
}

func TestTimeRange(t *testing.T) {
	f := setUp(t, "parquet", 1)
	day := func(days ...int) {
		for _, d := range days {
			f.send(f.client, &kgo.Record{Timestamp: time.Date(2024, 3, d, 0, 0, 0, 0, time.UTC)})
		}
	}
	day(1, 2, 10, 20, 9, 19, 25)
	f.export("--since", "2024-03-10", "--until", "2024-03-20")
	day(30, 15)
	f.export("--since", "1710028800000", "--until", "2024-03-20T01:00:00+01:00")
	f.want[0] = []record{f.want[0][2], f.want[0][5], f.want[0][8]}
	const was = "was exported with --format parquet --since 2024-03-10T00:00:00Z --until 2024-03-20T00:00:00Z"
	f.fails(was)
	f.fails(was, "--since", "2024-03-09", "--until", "2024-03-20")
	f.fails(was, "--since", "2024-03-10", "--until", "2024-03-20", "--format", "jsonl")
	f.verify("2-6 7-8")
}

func TestInterruptAndStall(t *testing.T) {
	f := setUp(t, "jsonl", 1)
	f.send(f.client, numbered(0, 5)...)
	fetch := f.cluster.StallNext(kmsg.Fetch)
	run := f.sh.Start(f.args()...)
	fetch.Wait()
	if r := run.Interrupt(); r.Code != cli.ExitFailure || !strings.Contains(r.Stderr, "interrupted") {
		t.Errorf("got %+v", r)
	}
	f.cluster.StallNext(kmsg.Fetch)
	f.fails("orders-0 gave nothing at offset 0", "--timeout", "2s")
	f.export()
	f.verify("0-4")
}

func TestFoldersThatAreRefused(t *testing.T) {
	f := setUp(t, "jsonl", 1)
	f.sh.Fails(cli.ExitFailure, `there is no topic "refunds"`, "export", "--topic", "refunds", "--out", f.out)
	if _, err := os.Stat(f.out); err == nil {
		t.Error("a topic that does not exist got a folder")
	}
	f.send(f.client, numbered(0, 5)...)
	f.export()
	f.cluster.CreateTopic("refunds", 1)
	f.sh.Fails(cli.ExitFailure, "holds an export of topic orders", "export", "refunds", "--out", f.out)

	for s, message := range map[span]string{{3, 4}: "does not follow", {5, 9}: "exported up to offset 9, but now ends at 5"} {
		stray := filepath.Join(f.out, "partition=0", fileName(s, f.format))
		f.check(os.WriteFile(stray, nil, 0o600))
		f.fails(message)
		f.check(os.Remove(stray))
	}
	path := filepath.Join(f.out, manifestName)
	text := string(must(os.ReadFile(path)))
	for changed, message := range map[string]string{
		strings.Replace(text, "jsonl", "parquet", 1): "damaged", text[:20]: "damaged", "null": "damaged", `{"version": 2, "empty": 1}`: "newer troupe",
	} {
		f.check(os.WriteFile(path, []byte(changed), 0o600))
		f.fails(message)
	}
	f.check(os.Remove(path))
	f.fails("no _export.json")
}

func TestBadCommandLines(t *testing.T) {
	sh := clitest.New(t, "", Command)
	for flags, message := range map[string]string{
		"--out=s3://bucket/x": "is an address",
		"--out=":              "--out must", "--format=csv": "jsonl or parquet", "--parallel=0": "--parallel", "--file-size=0": "--file-size", "--file-size=big": "--file-size",
		"--since=1h": "fixed time", "--until=20260301": "fixed time", "--since=1969-01-01": "fixed time", "--until=99999999999999999": "fixed time",
		"--since=2026-03-01 --until=2026-03-01": "before --until",
	} {
		sh.Fails(cli.ExitUsage, message, append([]string{"export", "orders", "--out", t.TempDir()}, strings.Fields(flags)...)...)
	}
}

func TestUncoveredIsTheComplement(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.Int64Range(0, 30)
		spans := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) span { return span{offset.Draw(t, "first"), offset.Draw(t, "last")} }), 0, 4).Draw(t, "spans")
		end := offset.Draw(t, "end")
		gaps := uncovered(spans, end)
		for o := range int64(32) {
			has := func(s span) bool { return s.First <= o && o <= s.Last }
			if slices.ContainsFunc(gaps, has) != (o < end && !slices.ContainsFunc(spans, has)) {
				t.Fatalf("offset %d is wrong in %v", o, gaps)
			}
		}
	})
}
