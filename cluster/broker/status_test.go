package broker

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/stats"
)

func TestDiskThatHangsIsGivenUpOnUntilItAnswers(t *testing.T) {
	var heard []stats.Disk
	hear := func(disk stats.Disk) { heard = append(heard, disk) }
	silent, sound := stats.Disk{Error: "silent"}, stats.Disk{TotalBytes: 1}
	p := &diskProbe{running: true, waiting: []func(stats.Disk){hear, hear}}

	p.settle(0, silent, false)
	if len(heard) != 2 || heard[1] != silent || !p.running || !p.overdue {
		t.Fatalf("at the timeout: heard %v, and the probe is %+v", heard, p)
	}
	p.settle(0, sound, true)
	if len(heard) != 2 || p.running || p.overdue {
		t.Fatalf("at the late answer: heard %v, and the probe is %+v", heard, p)
	}
	// A timer that could not be stopped must not end the next measurement.
	p.running, p.waiting = true, []func(stats.Disk){hear}
	p.settle(0, silent, false)
	p.settle(1, sound, true)
	if len(heard) != 3 || heard[2] != sound {
		t.Fatalf("the next measurement gave %v", heard[2:])
	}
}
