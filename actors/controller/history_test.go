package controller

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/metadata"
)

func TestSnapshotsCostInProportionToTheChanges(t *testing.T) {
	var h history
	h.begin(metadata.Position{}, 1)
	imageBytes, snapshotsBytes := 0, 0
	for sequence := range int64(20_000) {
		delta := &metadata.Delta{Sequence: sequence + 1}
		h.add(delta)
		// The worst case is an image that grows by all that each delta holds.
		imageBytes += len(delta.Encode())
		if h.snapshotDue() {
			h.tookSnapshot(imageBytes)
			snapshotsBytes += imageBytes
		}
	}
	if snapshotsBytes < imageBytes/2 || snapshotsBytes > 5*imageBytes {
		t.Errorf("%d bytes of deltas led to %d bytes of snapshots", imageBytes, snapshotsBytes)
	}
}
