package console

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

const (
	// maxScanned partitions are read for one page, scansAtOnce at a time.
	maxScanned, scansAtOnce = 128, 4
	// pageBudget is shared among them.
	pageBudget = 8 << 20
	// Of each part of a record, listedBytes are shown in a list, and singleBytes when it is asked for alone.
	listedBytes, singleBytes = 2 << 10, 4 << 20
)

// recordsAnswer is a page of records. Each partition's are in order of offset, and the
// partitions are merged by timestamp.
type recordsAnswer struct {
	Items []*recordfmt.Preview `json:"items"`
	// Older is the before parameter of the page before, and Newer the after parameter of
	// the page after. Both are valid even if there is nothing there yet.
	Older       string                 `json:"older"`
	Newer       string                 `json:"newer"`
	HasOlder    bool                   `json:"hasOlder"`
	HasNewer    bool                   `json:"hasNewer"`
	Unavailable []unavailablePartition `json:"unavailable"`
}

type unavailablePartition struct {
	Partition int32  `json:"partition"`
	Reason    string `json:"reason"`
}

// seek is where a page starts, or ends if it is backward.
type seek struct {
	backward bool
	// cursor has an offset for some partitions. The rest take time if it is not negative, or else offset.
	cursor       map[int32]int64
	time, offset int64
}

func (s seek) offsetIn(partition int32) int64 {
	if offset, known := s.cursor[partition]; known {
		return offset
	}
	return s.offset
}

func (c *call) parseSeek() (s seek, err error) {
	given := slices.DeleteFunc([]string{"offset", "time", "after", "before"}, func(name string) bool { return !c.query.Has(name) })
	s = seek{backward: true, time: -1, offset: math.MaxInt64}
	if len(given) == 0 {
		return s, nil
	} else if len(given) > 1 {
		return s, apierror.Invalid.New("Give only one of offset, time, after and before.")
	}
	name, text := given[0], c.query.Get(given[0])
	s.backward = name == "before"
	switch name {
	case "offset":
		s.offset, err = parseNumber[int64](name, text, 0, math.MaxInt64)
	case "time":
		s.time, err = parseNumber[int64]("time, in Unix milliseconds,", text, 0, math.MaxInt64)
	default:
		// A partition that the cursor lacks is new, so all of it is after the cursor.
		s.offset = 0
		s.cursor, err = parseCursor(text)
	}
	return s, err
}

// A cursor is PARTITION-OFFSET for each partition, with dots between.
func parseCursor(text string) (map[int32]int64, error) {
	cursor := make(map[int32]int64)
	for part := range strings.SplitSeq(text, ".") {
		left, right, _ := strings.Cut(part, "-")
		partition, partitionErr := strconv.ParseUint(left, 10, 31)
		offset, offsetErr := strconv.ParseUint(right, 10, 63)
		if partitionErr != nil || offsetErr != nil || len(cursor) == maxScanned {
			return nil, apierror.Invalid.New("The parameters before and after take the older and newer of an earlier answer.")
		}
		cursor[int32(partition)] = int64(offset)
	}
	return cursor, nil
}

// scan is one partition's part of a page.
type scan struct {
	scanner
	recordRange
	start, end int64
	err        error
}

func (s *scan) run(where seek) (err error) {
	if s.start, s.end, err = s.bounds(); err != nil {
		return err
	}
	at := where.offsetIn(s.partition)
	if where.time >= 0 {
		if at, err = s.find(where.time); err != nil {
			return err
		} else if at < 0 {
			at = s.end
		}
	}
	at = min(max(at, s.start), s.end)
	if where.backward {
		s.recordRange, err = s.backward(s.start, at)
	} else {
		s.recordRange, err = s.forward(at, s.end)
	}
	return err
}

// findReadableTopic checks the right to read itself. The brokers check each fetch too, but
// an empty partition needs no fetch.
func findReadableTopic(c *call) (*metadata.Topic, error) {
	t, err := findTopic(c)
	if err == nil && !c.Rights.Allows(kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, t.Name) {
		return nil, apierror.Forbidden.New("%s needs an ACL that allows READ on the topic %q.", c.Principal, t.Name)
	}
	return t, err
}

func parsePartition(t *metadata.Topic, text string) (int32, error) {
	index, err := parseNumber[int32]("partition", text, 0, math.MaxInt32)
	if err == nil && t.Partition(index) == nil {
		return 0, apierror.NotFound.New("The topic %q has no partition %d: its last is %d.", t.Name, index, len(t.Partitions)-1)
	}
	return index, err
}

func listRecords(c *call, t *metadata.Topic) (any, error) {
	partitions := partitionsOf(t)
	if c.query.Has("partition") {
		index, err := parsePartition(t, c.query.Get("partition"))
		if err != nil {
			return nil, err
		}
		partitions = []topicPartition{{t, index}}
	} else if len(partitions) > maxScanned {
		return nil, apierror.Invalid.New("Only %d partitions can be read at once, so choose one with the parameter partition.", maxScanned)
	}
	where, err := c.parseSeek()
	if err != nil {
		return nil, err
	}
	var isolation int8
	if c.flag("committed") {
		isolation = 1
	}
	var running errgroup.Group
	running.SetLimit(scansAtOnce)
	scans := mapped(partitions, func(p topicPartition) *scan {
		s := &scan{scanner: scanner{c, t, p.index, isolation, c.limit, pageBudget / len(partitions), listedBytes}}
		running.Go(func() error {
			s.err = s.run(where)
			if s.err != nil && (len(partitions) == 1 || apierror.Forbidden.Matches(s.err)) {
				return s.err
			}
			return nil
		})
		return s
	})
	if err := running.Wait(); err != nil {
		return nil, err
	}
	return assemble(scans, where, c.limit), nil
}

// assemble takes the first records of the scans, or the last if the page is backward,
// and sets the cursors round those that it took, so that paging shows each record once.
func assemble(scans []*scan, where seek, limit int) recordsAnswer {
	answer := recordsAnswer{Unavailable: []unavailablePartition{}}
	for _, s := range scans {
		if s.err != nil {
			// The partition's cursor stays where the request had it, until the partition can be read.
			at := where.offsetIn(s.partition)
			s.recordRange, s.start, s.end = recordRange{from: at, to: at}, at, at
			answer.Unavailable = append(answer.Unavailable, unavailablePartition{s.partition, s.err.Error()})
		} else if where.backward {
			slices.Reverse(s.records)
		}
	}
	answer.Items = merge(scans, where.backward, limit)
	var older, newer []string
	for _, s := range scans {
		if len(s.records) > 0 && where.backward {
			s.from = s.records[0].Offset + 1
		} else if len(s.records) > 0 {
			s.to = s.records[0].Offset
		}
		older, newer = append(older, fmt.Sprintf("%d-%d", s.partition, s.from)), append(newer, fmt.Sprintf("%d-%d", s.partition, s.to))
		answer.HasOlder, answer.HasNewer = answer.HasOlder || s.from > s.start, answer.HasNewer || s.to < s.end
	}
	answer.Older, answer.Newer = strings.Join(older, "."), strings.Join(newer, ".")
	return answer
}

// merge takes records off the front of each scan. It gives them oldest first.
func merge(scans []*scan, backward bool, limit int) []*recordfmt.Preview {
	taken := []*recordfmt.Preview{}
	for len(taken) < limit {
		var best *scan
		for _, s := range scans {
			if len(s.records) > 0 && (best == nil || s.records[0].Timestamp < best.records[0].Timestamp != backward) {
				best = s
			}
		}
		if best == nil {
			break
		}
		taken, best.records = append(taken, best.records[0]), best.records[1:]
		// If this scan stopped at its budget, its unread records may come before the others', so the page ends.
		if len(best.records) == 0 && (backward && best.from > best.start || !backward && best.to < best.end) {
			break
		}
	}
	if backward {
		slices.Reverse(taken)
	}
	return taken
}

func describeRecord(c *call, t *metadata.Topic) (any, error) {
	index, err := parsePartition(t, c.r.PathValue("partition"))
	if err != nil {
		return nil, err
	}
	offset, err := parseNumber[int64]("offset", c.r.PathValue("offset"), 0, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	s := scanner{call: c, topic: t, partition: index, limit: 1, budget: 1, shownBytes: singleBytes}
	start, end, err := s.bounds()
	if err != nil {
		return nil, err
	}
	if start <= offset && offset < end {
		got, err := s.forward(offset, offset+1)
		if err != nil {
			return nil, err
		} else if len(got.records) > 0 {
			return got.records[0], nil
		}
	}
	return nil, apierror.NotFound.New("%s has no record at offset %d.", messages.PartitionName(t.Name, index), offset)
}
