package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheCollectorFollowsTheSizeOfTheHeap(t *testing.T) {
	await := func(met func(percent uint64) bool) {
		t.Helper()
		setting := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			runtime.GC()
			metrics.Read(setting)
			if met(setting[0].Value.Uint64()) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("GOGC stays at %d", setting[0].Value.Uint64())
			}
		}
	}
	limitGarbage(100)
	large := make([]byte, 600<<20)
	await(func(percent uint64) bool { return percent == 33 })
	runtime.KeepAlive(large)
	await(func(percent uint64) bool { return percent == 100 })
}
