package controller

import (
	"fmt"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	// The registry's log is replaced by a snapshot once it has snapshotDeltas deltas or snapshotBytes
	// of them, and they weigh a quarter of the last snapshot. The second condition keeps the cost
	// of snapshots in proportion to the changes, however large the image is.
	snapshotDeltas = 500
	snapshotBytes  = 1 << 20

	// A broker that has missed more than the history holds gets a snapshot.
	historyDeltas = 2000
	historyBytes  = 16 << 20
	// pushBytes bounds a push, unless a single delta is larger.
	pushBytes = 1 << 20
)

// history is the latest stretch of the metadata log, all of one generation.
type history struct {
	// deltas[i] leads from positions[i] to positions[i+1].
	positions []metadata.Position
	deltas    [][]byte
	bytes     int

	// These describe the registry's log: its snapshot, and what follows that.
	snapshotSize, loggedDeltas, loggedBytes int
}

func (h *history) begin(at metadata.Position, snapshotSize int) {
	*h = history{positions: []metadata.Position{at}, snapshotSize: snapshotSize}
}

// replay starts the history from the registry's log, and gives the image at its head.
func (h *history) replay(log registry.MetadataLog) (*metadata.Image, error) {
	image, err := metadata.DecodeImage(log.Snapshot)
	if err != nil {
		return nil, err
	}
	h.begin(image.Position, len(log.Snapshot))
	for _, data := range log.Deltas {
		delta, err := metadata.DecodeDelta(data)
		if err != nil {
			return nil, err
		}
		if image, err = image.Apply(delta); err != nil {
			return nil, err
		}
		h.add(delta)
	}
	if image.Position != log.Head.Position || image.ClusterID != log.Head.ClusterID {
		return nil, fmt.Errorf("it ends at %s, but its head is at %s", describe(image.Position), describe(log.Head.Position))
	}
	return image, nil
}

func (h *history) add(delta *metadata.Delta) {
	data := delta.Encode()
	h.positions, h.deltas = append(h.positions, delta.Position()), append(h.deltas, data)
	h.bytes += len(data)
	h.loggedDeltas++
	h.loggedBytes += len(data)
	for len(h.deltas) > historyDeltas || h.bytes > historyBytes && len(h.deltas) > 1 {
		h.bytes -= len(h.deltas[0])
		h.positions, h.deltas = h.positions[1:], h.deltas[1:]
	}
}

func (h *history) snapshotDue() bool {
	return h.snapshotSize == 0 || (h.loggedDeltas >= snapshotDeltas || h.loggedBytes >= snapshotBytes) && h.loggedBytes >= h.snapshotSize/4
}

func (h *history) tookSnapshot(size int) { h.snapshotSize, h.loggedDeltas, h.loggedBytes = size, 0, 0 }

// index finds the position with the same place in the log as at.
func (h *history) index(at metadata.Position) (int, bool) {
	i := at.Sequence - h.positions[0].Sequence
	return int(i), at.Generation == h.positions[0].Generation && i >= 0 && i < int64(len(h.positions))
}

// excludes reports whether a position is known to be no part of the log: it is past the head, or on another branch.
func (h *history) excludes(at metadata.Position) bool {
	if i, found := h.index(at); found {
		return h.positions[i] != at
	}
	return h.positions[len(h.positions)-1].Before(at)
}

// after gives the next deltas for a broker at a position, or nil if it needs a snapshot.
func (h *history) after(at metadata.Position) [][]byte {
	first, found := h.index(at)
	if !found || at.Sequence == 0 {
		return nil
	}
	var deltas [][]byte
	size := 0
	for _, data := range h.deltas[first:] {
		size += len(data)
		if size > pushBytes && len(deltas) > 0 {
			break
		}
		deltas = append(deltas, data)
	}
	return deltas
}

func describe(at metadata.Position) string {
	return fmt.Sprintf("%d.%d (%x)", at.Generation, at.Sequence, at.Hash[:4])
}

// CheckLog gives the error with which a new controller would fail to load a log that has a head.
func CheckLog(log registry.MetadataLog) error {
	_, err := new(history).replay(log)
	return err
}
