package export

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const manifestVersion = 1

// manifest records what the names of the files do not. It is stored as one JSON
// object, whose checksum is the CRC-32 of its compact form with a checksum of zero.
type manifest struct {
	Version   int    `json:"version"`
	Checksum  uint32 `json:"checksum"`
	ClusterID string `json:"cluster_id"`
	Topic     string `json:"topic"`
	TopicID   string `json:"topic_id"`
	Format    string `json:"format"`
	Window    window `json:"range"`
	// Empty has, by partition, the offsets that need no file: those from before the
	// export's start, and those at the end of a run that held no record to export.
	Empty map[int32][]span `json:"empty"`
	// Lost has those that were deleted before they were read.
	Lost map[int32][]span `json:"lost"`
}

func (m manifest) sum() (uint32, error) {
	m.Checksum = 0
	compact, err := json.Marshal(m)
	return crc32.ChecksumIEEE(compact), err
}

// loadManifest gives nil if the folder has none.
func loadManifest(dir string) (*manifest, error) {
	path := filepath.Join(dir, manifestName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	m := new(manifest)
	err = json.Unmarshal(data, m)
	if m.Version > manifestVersion {
		return nil, fmt.Errorf("%s has format %d, which needs a newer troupe", path, m.Version)
	}
	if sum, sumErr := m.sum(); err != nil || sumErr != nil || sum != m.Checksum || m.Empty == nil || m.Lost == nil {
		return nil, fmt.Errorf("%s is damaged or was edited: restore it, or export to an empty folder", path)
	}
	return m, nil
}

func (m *manifest) save(dir string) (err error) {
	for _, byPartition := range []map[int32][]span{m.Empty, m.Lost} {
		for partition, spans := range byPartition {
			byPartition[partition] = merged(spans)
			if byPartition[partition] == nil {
				delete(byPartition, partition)
			}
		}
	}
	if m.Checksum, err = m.sum(); err != nil {
		return err
	}
	d, err := newTempFile(dir)
	if err != nil {
		return err
	}
	defer d.discard()
	encoder := json.NewEncoder(d)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(m); err != nil {
		return err
	}
	_, err = d.publish(manifestName)
	return err
}

// checkSameExport fails if a run wants another topic, format or time range than the folder has.
func (m *manifest) checkSameExport(want *manifest, dir string) error {
	const otherwise = "export to an empty folder"
	switch {
	case m.Topic != want.Topic:
		return fmt.Errorf("%s holds an export of topic %s: %s", dir, m.Topic, otherwise)
	case m.ClusterID != want.ClusterID:
		return fmt.Errorf("%s holds an export from another cluster, %s: %s", dir, m.ClusterID, otherwise)
	case m.TopicID != want.TopicID:
		return fmt.Errorf("topic %s was deleted and made again since it was exported to %s, so its offsets mean other records: %s", m.Topic, dir, otherwise)
	case m.Format != want.Format || m.Window.String() != want.Window.String():
		return fmt.Errorf("%s was exported with --format %s%s: use the same format and time range, or %s", dir, m.Format, m.Window, otherwise)
	}
	return nil
}

// span is the offsets from First to Last of one partition, both included.
type span struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

func (s span) length() int64 { return max(s.Last-s.First+1, 0) }

// merged gives the same offsets as few spans, in order.
func merged(spans []span) (few []span) {
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b span) int { return cmp.Compare(a.First, b.First) }) {
		switch last := len(few) - 1; {
		case s.length() == 0:
		case last >= 0 && s.First <= few[last].Last+1:
			few[last].Last = max(few[last].Last, s.Last)
		default:
			few = append(few, s)
		}
	}
	return few
}

// uncovered gives the offsets below end that are in none of the spans.
func uncovered(spans []span, end int64) (gaps []span) {
	var next int64
	for _, s := range append(merged(spans), span{end, end}) {
		if gap := (span{next, min(s.First, end) - 1}); gap.length() > 0 {
			gaps = append(gaps, gap)
		}
		next = max(next, s.Last+1)
	}
	return gaps
}
