//go:build integration

package browser

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestAThousandTopics(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprintf("topic-%03d", i))
	}
	created, err := kadm.NewClient(connect(t, cluster)).CreateTopics(t.Context(), 1, 1, nil, names...)
	rig.Check(t, err)
	rig.Check(t, created.Error())

	b := newTab(t, cluster.Broker(1))
	b.open("/topics")
	b.sees("1–50 of 1,000")
	b.inspect("thousand-topics")
	for from := 0; from < len(names); from += 50 {
		b.await(`texts("tbody th")`, names[from:from+50])
		b.click("[rel=next]")
	}
	b.click("[rel=prev]")
	b.sees("901–950 of 1,000")
	b.press("[type=search]", "C-77")
	b.await(`[location.hash, texts("tbody th")]`, []any{"#/topics?search=C-77", names[770:780]})
	b.follow("/actors?kind=replica")
	b.sees("1–50 of 1,000")
}

func TestSignInCreateSendSeekAndTail(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, testkit.SASL("admin", "secret"))
	client := connect(t, cluster, kgo.SASL(plain.Auth{User: "admin", Pass: "secret"}.AsMechanism()))
	b := newTab(t, cluster.Broker(1))
	b.open("/topics")
	b.press("[name=user]", "admin\twrong\r")
	b.sees("The name or the password is wrong")
	b.inspect("sign-in")
	b.choose("password", "secret")
	b.press("[name=password]", "\r")
	b.sees("No topics yet")
	b.await(`document.cookie`, "")
	b.inspect("topics-none")

	b.press("#create", "\r")
	b.press("[name=name]", "events\t1\t2\r")
	b.await(`!!$("dialog .notice")`, true)
	b.inspect("create")
	b.choose("replicas", "1")
	b.press("[name=name]", "\r")
	b.sees("Partition 0")

	b.press("#send", "\r")
	b.press("[name=key]", "k\t\t{\"n\":9007199254740993}\ttrace=7")
	b.inspect("send")
	b.click("dialog .primary")
	b.await(`[texts("pre"), texts(".headers > *")]`, [][]string{{"k", "{\n  \"n\": 9007199254740993\n}"}, {"trace", "7"}})

	write := func(from, to int) {
		var records []*kgo.Record
		for i := from; i < to; i++ {
			records = append(records, &kgo.Record{Topic: "events", Value: fmt.Appendf(nil, "v%d", i), Timestamp: time.Now().Truncate(time.Hour).Add(-time.Hour)})
		}
		rig.Check(t, client.ProduceSync(t.Context(), records...).FirstErr())
	}
	const ends = `[texts(".value").at(0), texts(".value").at(-1)]`
	write(1, 120)
	b.choose("seek", "")
	b.await(ends, []string{"v119", "v70"})
	b.click("#older")
	b.await(ends, []string{"v69", "v20"})
	b.choose("seek", "offset")
	b.choose("offset", "100")
	b.press("[name=offset]", "\r")
	b.await(ends, []string{"v100", "v119"})
	b.choose("seek", "time")
	b.choose("time", "2200-01-01T00:00:01")
	b.click(".toolbar [type=submit]")
	b.sees("No records here")
	b.choose("time", "2001-01-01T00:00:01")
	b.click(".toolbar [type=submit]")
	b.await(`texts(".value").at(-1)`, "v49")

	b.click("#tail")
	b.await(ends, []string{"v119", "v70"})
	write(120, 123)
	b.await(ends, []string{"v122", "v70"})
	b.inspect("tail")

	b.follow("/topics/absent")
	b.sees(`There is no topic "absent"`)
	b.inspect("not-found")
	b.click("#sign-out")
	b.sees("Sign in")
	b.press("[name=user]", "admin\tsecret\r")
	b.sees(`There is no topic "absent"`)

	b.follow("/topics")
	cluster.Broker(1).Kill()
	b.sees("does not answer. This is how things stood")
	b.await(`texts("tbody th")`, []string{"events"})
	b.inspect("no-answer")
}
