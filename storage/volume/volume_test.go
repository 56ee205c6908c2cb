package volume_test

import (
	"testing"

	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func TestAClockThatIsSetBackDoesNotHoldUpTheScrub(t *testing.T) {
	const now = 1_700_000_000_000
	for _, setBack := range []int64{0, 2000, 59_000, 86_400_000} {
		v := volume.New(simdisk.New(1).Mount(), volume.Options{ScrubBytesPerSecond: 1000})
		v.ReserveScrub(500, now)
		if wait := v.ReserveScrub(500, now-setBack) - (now - setBack); wait != 500 {
			t.Errorf("after a step back of %d ms, the scrub waits %d ms", setBack, wait)
		}
	}
}
