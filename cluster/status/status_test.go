package status

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/stats"
	"github.com/troupe-mq/troupe/storage/vfs"
)

func TestDiskThatHangsIsGivenUpOnUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, release := &Reporter{runtime: stage.System{}}, make(chan struct{})
		var begun atomic.Int32
		ask := func() <-chan stats.Disk {
			heard := make(chan stats.Disk, 1)
			r.measureDisk("/data", func() (vfs.Space, error) {
				begun.Add(1)
				<-release
				return vfs.Space{Total: 1}, nil
			}, func(disk stats.Disk) { heard <- disk; close(heard) })
			return heard
		}
		silent, start := stats.Disk{Dir: "/data", Error: "the disk does not answer"}, time.Now()
		first, second := ask(), ask()
		if <-first != silent || <-second != silent || <-ask() != silent {
			t.Fatal("a disk that hangs was not reported as silent")
		}
		if waited := time.Since(start); waited != diskTimeout || begun.Load() != 1 {
			t.Fatalf("waited %v for %d measurements, want one timeout and one measurement", waited, begun.Load())
		}
		close(release)
		synctest.Wait()
		if disk := <-ask(); disk.TotalBytes != 1 {
			t.Fatalf("once the disk answers again, it is %+v", disk)
		}
	})
}
