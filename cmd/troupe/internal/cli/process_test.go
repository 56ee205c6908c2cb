package cli

import (
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestASignalThatComesTwiceCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals := make(chan os.Signal, 2)
		defer close(signals)
		distinct := debounce(signals)
		for want := 1; want <= 2; want++ {
			signals <- os.Interrupt
			signals <- os.Interrupt
			time.Sleep(repeatWindow)
			if len(distinct) != want {
				t.Fatalf("%d bursts gave %d signals", want, len(distinct))
			}
		}
	})
}
