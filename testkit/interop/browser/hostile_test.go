//go:build integration

package browser

import (
	"fmt"
	"math"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const markup = `"'></code><img src=x onerror="document.title='run'"><script>document.title='run'</script><svg onload=alert(1)>`

// unharmed checks that no text has become an element. If one ran or loaded, the
// browser would report a policy violation, which also fails the test.
func (b *tab) unharmed() {
	b.t.Helper()
	b.await(`[document.title === "run", $$("main :is(img, script, iframe, [onload], [onerror]), a[href]:not([href^='#/'])").length]`, []any{false, 0})
}

func TestHostileRecordsAndNamesStayText(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	topic := strings.Repeat("W", 249)
	cluster.CreateTopic(topic, 1)
	client := connect(t, cluster, kgo.DefaultProduceTopic(topic))
	packed, err := msgpack.Marshal([]any{
		map[string]any{"<b>": nil}, uint64(math.MaxUint64), int64(math.MinInt64), -3, int16(-300), 1.5, float32(0.25), true,
		[]byte{1}, strings.Repeat("s", 40), time.Unix(1, 5e6), time.Unix(-1, 0),
	})
	rig.Check(t, err)
	cases := []struct{ value, view, shown string }{
		{markup, "auto", markup},
		{"javascript:alert(1)", "json", "javascript:alert(1)"},
		{"a\u202egnp.exe\x00\x1b[2J\r\n\ufeff", "text", `a\u202egnp.exe\u0000\u001b[2J\u000d` + "\n" + `\ufeff`},
		{`{"__proto__":{"a":"<i>,\"{ }"},"n":1e999,"n":[ ]}`, "json", "{\n  \"__proto__\": {\n    \"a\": \"<i>,\\\"{ }\"\n  },\n  \"n\": 1e999,\n  \"n\": [ ]\n}"},
		{"\xff<b>", "text", "\ufffd<b>"},
		{"<b>", "hex", "000000  3c 62 3e" + strings.Repeat(" ", 41) + "<b>"},
		{string(packed), "auto", "[\n  {\n    \"<b>\": null\n  },\n  " + strings.Join([]string{
			"18446744073709551615", "-9223372036854775808", "-3", "-300", "1.5", "0.25", "true", "bin(01)", `"` + strings.Repeat("s", 40) + `"`,
			"time(1970-01-01T00:00:01.005Z)", "time(1969-12-31T23:59:59.000Z)",
		}, ",\n  ") + "\n]"},
		{"\xdd\xff\xff\xff\xff", "msgpack", "000000  dd ff ff ff ff "},
		{strings.Repeat("\x91", 100_000) + "\x01", "msgpack", "000000  91 91 "},
		{strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000), "json", "["},
		{strings.Repeat("W", 900_000), "auto", strings.Repeat("W", 3000)},
	}
	for _, c := range cases {
		rig.Check(t, client.ProduceSync(t.Context(), &kgo.Record{
			Key: []byte(markup), Value: []byte(c.value), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}},
		}).FirstErr())
	}
	groups := []string{markup, "..", "a/b?c#d%", "\u202eevil", "\xff", strings.Repeat("W", 20_000)}
	for _, group := range groups {
		var offsets kadm.Offsets
		offsets.AddOffset(topic, 0, math.MaxInt64, -1)
		rig.Check(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), group, offsets))
	}
	connect(t, cluster, kgo.ConsumerGroup(markup), kgo.ClientID(markup), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.ConsumeResetOffset(kgo.NoResetOffset()))

	b := newTab(t, cluster.Broker(1))
	b.open("/topics/" + topic + "/records?seek=oldest&open=true")
	b.await(`[texts(".key")[0], texts(".value")[0], ...texts(".headers > *")]`, []string{markup, markup, markup, markup})
	b.inspect("hostile-records")
	for offset, c := range cases {
		b.follow(fmt.Sprintf("/topics/%s/records?seek=offset&at=%d&open=true&view=%s", topic, offset, c.view))
		b.await(fmt.Sprintf(`texts("pre")[1].slice(0, %d)`, len([]rune(c.shown))), c.shown)
		b.unharmed()
	}

	b.follow("/groups")
	b.await(`texts("tbody th")`, []string{markup, "..", strings.Repeat("W", 120) + "…", "a/b?c#d%", `\u202eevil`, "\ufffd"})
	b.inspect("hostile-groups")
	b.unharmed()
	for row := range groups {
		b.click(fmt.Sprintf("tbody tr:nth-child(%d) a", row+1))
		b.sees("9,223,372,036,854,775,807")
		if row == 0 {
			b.sees("Member ID")
			b.await(`texts("h1")`, []string{markup})
			b.inspect("hostile-group")
		}
		b.unharmed()
		b.follow("/groups")
	}
	escaped := url.PathEscape(markup)
	for _, link := range []string{"/topics", "/topics/" + escaped, "/topics?search=" + escaped, "/actors?kind=replica", "/actors?broker=" + escaped, "/topics/%", "/" + escaped} {
		b.follow(link)
		b.unharmed()
	}
}
