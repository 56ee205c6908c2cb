package console_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit"
)

// pageThrough follows the cursors from a first page to an end, and gives the keys, oldest first.
func pageThrough(c caller, path, first string, backward bool) (keys []string) {
	c.t.Helper()
	for position := first; ; {
		a := c.get(path+position).want(http.StatusOK, "unavailable", "[]")
		var page []string
		check(c.t, json.Unmarshal([]byte(a.at("items.*.key.text")), &page))
		next, more := "&after="+a.text("newer"), a.at("hasNewer")
		if backward {
			keys, next, more = append(page, keys...), "&before="+a.text("older"), a.at("hasOlder")
		} else {
			keys = append(keys, page...)
		}
		if more == "false" {
			return keys
		} else if next == position {
			c.t.Fatalf("%s makes no progress", a.request)
		}
		position = next
	}
}

func TestPagingShowsEachRecordOnceInOrderOfTime(t *testing.T) {
	cluster := newCluster(t, testkit.Brokers(2))
	// The budget of a page is shared among the partitions, so here large records use it up.
	cluster.CreateTopic("t", 32)
	client, c := connect(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression())), newCaller(t, cluster, 1)
	base := time.Now().Add(-time.Hour).UnixMilli()
	var records []*kgo.Record
	var keys []string
	for i := range 90 {
		r := &kgo.Record{Topic: "t", Partition: int32(i * i % 5), Key: []byte(strconv.Itoa(i)), Timestamp: time.UnixMilli(base + int64(i))}
		if r.Partition == 0 {
			r.Value = make([]byte, 100<<10)
		}
		records, keys = append(records, r), append(keys, string(r.Key))
		if i%4 == 1 {
			check(t, client.ProduceSync(t.Context(), records...).FirstErr())
			records = nil
		}
	}
	c.await("topics/t/records", http.StatusOK, "unavailable", "[]")
	for _, limit := range []int{13, 1000} {
		path := fmt.Sprintf("topics/t/records?limit=%d", limit)
		same(t, "forward", pageThrough(c, path, "&offset=0", false), keys)
		same(t, "backward", pageThrough(c, path, "", true), keys)
	}
	same(t, "from a time", pageThrough(c, "topics/t/records?limit=50", fmt.Sprintf("&time=%d", base+77), false), keys[77:])
	c.get(fmt.Sprintf("topics/t/records?time=%d", base+90)).want(http.StatusOK, "items", "[]", "hasOlder", "true", "hasNewer", "false")
	c.get("topics/t/records?partition=1&offset=2&limit=2").want(http.StatusOK, "items.*.key.text", `["6","9"]`, "items.*.offset", `["2","3"]`)

	// This is a tail: nothing, until something is written.
	tail := "topics/t/records?after=" + c.get("topics/t/records?offset=9223372036854775807").want(http.StatusOK, "items", "[]").text("newer")
	c.get(tail).want(http.StatusOK, "items", "[]")
	c.post("topics/t/records", `{"value": {"text": "new"}}`).want(http.StatusCreated)
	c.get(tail).want(http.StatusOK, "items.*.value.text", `["new"]`)

	var cut kadm.Offsets
	cut.AddOffset("t", 1, 34, -1)
	_, err := kadm.NewClient(client).DeleteRecords(t.Context(), cut)
	check(t, err)
	c.get("topics/t/records?partition=1&after=1-3&limit=2").want(http.StatusOK, "items.*.offset", `["34","35"]`, "hasOlder", "false")
}

func TestBytesComeBackExactly(t *testing.T) {
	cluster := newCluster(t)
	cluster.CreateTopic("t", 7)
	c := newCaller(t, cluster, 1)
	c.await("topics/t/records", http.StatusOK, "unavailable", "[]")
	for _, p := range []string{"null", `{"size":0,"text":""}`, `{"base64":"/wA=","size":2}`, `{"size":11,"text":"<script>\u0000é"}`} {
		sent := c.post("topics/t/records", fmt.Sprintf(`{"key": %s, "value": %[1]s, "headers": [{"name": "h", "value": %[1]s}]}`, p)).want(http.StatusCreated)
		read := c.get(fmt.Sprintf("topics/t/partitions/%s/records/%s", sent.text("partition"), sent.text("offset")))
		read.want(http.StatusOK, "key", p, "value", p, "headers.0.value", p, "truncated", "false")
		if strings.Contains(read.body, "<") {
			t.Errorf("the JSON has markup that is not escaped: %s", read.body)
		}
	}
	for _, key := range []string{"a", "order-17", "zebra"} {
		partition := kgo.StickyKeyPartitioner(nil).ForTopic("t").Partition(&kgo.Record{Key: []byte(key)}, 7)
		c.post("topics/t/records", `{"key": {"text": "`+key+`"}, "value": null}`).want(http.StatusCreated, "partition", strconv.Itoa(partition))
	}

	// A list cuts a large record, between characters, and its own route gives all of it.
	large := &kgo.Record{Topic: "t", Value: bytes.Repeat([]byte("€"), 100_000), Headers: slices.Repeat([]kgo.RecordHeader{{Key: "h"}}, 500)}
	check(t, connect(t, cluster, kgo.ProducerBatchCompression(kgo.ZstdCompression())).ProduceSync(t.Context(), large).FirstErr())
	listed := c.get("topics/t/records?partition=0&limit=1").want(http.StatusOK, "items.0.truncated", "true", "items.0.headerCount", "500",
		"items.0.value", `{"size":300000,"text":"`+strings.Repeat("€", 682)+`","truncated":true}`)
	if len(listed.body) > 8<<10 {
		t.Errorf("a list with one record has %d bytes", len(listed.body))
	}
	c.get(fmt.Sprintf("topics/t/partitions/0/records/%d", large.Offset)).want(http.StatusOK, "truncated", "false", "value.text", `"`+string(large.Value)+`"`, "headers.499.name", `"h"`)
}

func TestCommittedLeavesOutAbortedAndOpenTransactions(t *testing.T) {
	cluster := newCluster(t)
	cluster.CreateTopic("t", 1)
	client, c := connect(t, cluster, kgo.TransactionalID("x"), kgo.DefaultProduceTopic("t")), newCaller(t, cluster, 1)
	var all []string
	write := func(key string, n int) {
		check(t, client.BeginTransaction())
		for range n {
			check(t, client.ProduceSync(t.Context(), &kgo.Record{Key: []byte(key)}).FirstErr())
			all = append(all, key)
		}
	}
	for _, key := range []string{"first", "aborted", "second", "aborted"} {
		write(key, map[bool]int{true: 20, false: 1}[key == "aborted"])
		check(t, client.EndTransaction(t.Context(), key != "aborted"))
	}
	write("open", 1)
	same(t, "all", pageThrough(c, "topics/t/records?limit=7", "", true), all)
	same(t, "committed, forward", pageThrough(c, "topics/t/records?limit=1&committed=true", "&offset=0", false), []string{"first", "second"})
	same(t, "committed, backward", pageThrough(c, "topics/t/records?limit=1&committed=true", "", true), []string{"first", "second"})
	c.get("topics/t/records?limit=2&committed=true").want(http.StatusOK, "items.*.key.text", `["first","second"]`, "items.0.transactional", "true")
	c.get("topics/t/partitions/0/records/1").refused(http.StatusNotFound, "not_found", "no record at offset 1")
}
