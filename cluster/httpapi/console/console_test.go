package console

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

// Routes lists the API as "GET topics/{topic}".
func Routes() (routes []string) {
	for path, route := range api {
		for method := range route {
			routes = append(routes, method+" "+path)
		}
	}
	return routes
}

func TestEveryRouteAndParameterIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/console.md")
	if err != nil {
		t.Fatal(err)
	}
	for path, route := range api {
		for method, e := range route {
			_, row, found := strings.Cut(string(doc), "| `"+method+" "+path+"` |")
			row, _, _ = strings.Cut(row, "\n")
			if !found {
				t.Errorf("docs/console.md has no row for %s %s", method, path)
			}
			for _, parameter := range e.parameters {
				if !strings.Contains(row, "`"+parameter+"`") {
					t.Errorf("the row for %s %s lacks %s", method, path, parameter)
				}
			}
		}
	}
}

func TestPagesParseNoMarkupAndLoadNothingFromOutside(t *testing.T) {
	banned := regexp.MustCompile(`(inner|outer|Adjacent)HTML|document\.write|DOMParser|srcdoc|\beval\(|https?://`)
	err := fs.WalkDir(web, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := web.ReadFile(name)
		if found := banned.FindString(strings.ReplaceAll(string(content), "http://www.w3.org/2000/svg", "")); found != "" {
			t.Errorf("%s has %s", name, found)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestUnderReplicatedIsCountedAsTheHealthCheckDoes(t *testing.T) {
	type ids = []messages.NodeID
	for name, c := range map[string]struct {
		partition metadata.Partition
		want      int
	}{
		"a follower is behind":               {metadata.Partition{Leader: 1, Replicas: ids{1, 2}, ISR: ids{1}}, 1},
		"a move is adding a replica":         {metadata.Partition{Leader: 1, Replicas: ids{1, 2}, ISR: ids{1}, Adding: ids{2}}, 0},
		"only the added replica is in sync":  {metadata.Partition{Leader: 1, Replicas: ids{1, 2, 3}, ISR: ids{1, 3}, Adding: ids{3}}, 1},
		"no leader, which counts as offline": {metadata.Partition{Leader: messages.NoNode, Replicas: ids{1, 2}}, 0},
	} {
		var counts partitionCounts
		counts.add(&metadata.Topic{Partitions: []*metadata.Partition{&c.partition}})
		if counts.UnderReplicated != c.want {
			t.Errorf("%s: %d under-replicated, want %d", name, counts.UnderReplicated, c.want)
		}
	}
}

func FuzzNamesAndCursors(f *testing.F) {
	for _, seed := range []string{"", "..", "~", "~_w", "billing", "0-1.2-9223372036854775807", "\xff€"} {
		f.Add(seed, 2)
	}
	f.Fuzz(func(t *testing.T, text string, most int) {
		if name, err := parseGroupID(groupID(text)); name != text && len(text) < 1<<15 {
			t.Errorf("the ID of %q gives %q, %v", text, name, err)
		}
		cursor, _ := parseCursor(text)
		for partition, offset := range cursor {
			if partition < 0 || offset < 0 || len(cursor) > maxScanned {
				t.Errorf("%q gives the cursor %v", text, cursor)
			}
		}
		p := recordfmt.NewPayload(append([]byte{}, text...), max(most, 0))
		truncated := p.Truncated
		p.Truncated = false
		if shown, err := bytesOf(p); err != nil || !strings.HasPrefix(text, string(shown)) || truncated != (len(shown) < len(text)) {
			t.Errorf("%q cut to %d gives %q, %v", text, most, shown, err)
		}
	})
}
