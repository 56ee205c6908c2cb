package transport

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// opening is the first bytes of a frame that claims 90 MB.
func opening(bytes int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, 90<<20), make([]byte, bytes)...)
}

func TestACrowdOfStalledFramesDelaysNoOrdinaryRequestAndALargeOneBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "4194304"})
		part := opening(1 << 20)
		for range 100 {
			s.dial().push(part)
		}
		synctest.Wait()
		for _, c := range []struct {
			bytes int
			wait  time.Duration
		}{{400 << 10, 0}, {6 << 20, 3 * time.Second}} {
			honest, request, start := s.dial(), frameOf(write, c.bytes), time.Now()
			honest.push(request)
			honest.read()
			if waited := time.Since(start); waited > c.wait {
				t.Errorf("a request of %d bytes waited for %v", c.bytes, waited)
			}
		}
	})
}

func TestAFewBytesAreNoProgressButASlowLinkIs(t *testing.T) {
	for perTick, closed := range map[int]bool{10: true, 16 << 10: false} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, map[string]string{"queued.max.request.bytes": "1"})
			slow, other, request := s.dial(), s.dial(), frameOf(write, 400<<10)
			frame := request
			slow.write(frame[:100<<10])
			other.push(frame)
			var err error
			for rest := frame[100<<10:]; len(rest) > 0 && err == nil; rest = rest[min(perTick, len(rest)):] {
				time.Sleep(tick)
				_, err = slow.Write(rest[:min(perTick, len(rest))])
			}
			same(t, "closed", err != nil, closed)
			other.read()
		})
	}
}

func TestHalfARequestIsGivenUpOnThoughNobodyWaits(t *testing.T) {
	for _, bytes := range []int{2, 100, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			c, start := newServer(t, nil).dial(), time.Now()
			c.write(opening(bytes)[:bytes])
			same(t, "closed for stalling", errors.Is(c.ended(), errStalled), true)
			same(t, "after", time.Since(start).Round(time.Second), 30*time.Second)
		})
	}
}

func TestUnreadAnswersAreDroppedOnceMemoryIsShort(t *testing.T) {
	for credit, dropped := range map[string]bool{"-1": false, "100000": true} {
		synctest.Test(t, func(t *testing.T) {
			s, request := newServer(t, map[string]string{"queued.max.request.bytes": credit}), frameOf(costly, 50_000)
			deaf, honest := s.dial(), s.dial()
			deaf.write(request)
			time.Sleep(time.Minute)
			honest.push(slices.Concat(request, request))
			honest.read()
			honest.read()
			if dropped {
				same(t, "closed for being slow", errors.Is(deaf.ended(), errSlow), true)
			} else {
				deaf.read()
			}
		})
	}
}

// A reader that spins keeps the bubble's clock from moving, and the test from ending.
func TestACostlyRequestSleepsBehindALongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, request := newServer(t, map[string]string{"queued.max.request.bytes": "1000000"}), frameOf(costly, 50_000)
		c, poll := s.dial(), frameOf(minutePoll, 0)
		c.push(append(poll, request...))
		c.read()
		c.read()
	})
}

func TestMemoryFollowsTheBytesReceived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil)
		c := s.dial()
		c.write(binary.BigEndian.AppendUint32(nil, 100<<20), make([]byte, 100))
		synctest.Wait()
		same(t, "credit for 100 bytes of a claimed 100 MiB", s.CreditInUse(), 0)
		c.write(make([]byte, 1<<20))
		synctest.Wait()
		if s.CreditInUse() > 4<<20 {
			t.Fatalf("1 MiB takes %d bytes", s.CreditInUse())
		}

		idle, request := s.dial(), frameOf(write, 900<<10)
		before := s.CreditInUse()
		go idle.write(request)
		idle.read()
		time.Sleep(time.Second)
		same(t, "credit of an idle connection", s.CreditInUse()-before, 0)
	})
}

func TestSocketsAreNotReadWithoutCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "1048576"})
		s.hold = true
		request := frameOf(write, 400<<10)
		var clients []*remote
		for range 8 {
			c := s.dial()
			clients = append(clients, c)
			go c.write(request, request)
		}
		synctest.Wait()
		if n := s.heldCount(); n < 1 || n > 3 {
			t.Fatalf("%d frames of 400 KiB are in memory", n)
		}
		small, versions := s.dial(), frameOf(instant, 0)
		small.write(versions)
		small.read()

		// A pipe has no buffer, so a client that waited for its turn to read would count as stalled.
		s.release()
		var readers sync.WaitGroup
		for _, c := range clients {
			readers.Go(func() {
				c.read()
				c.read()
			})
		}
		readers.Wait()
	})
}

func TestAStalledFrameCannotKeepCreditFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "1"})
		stalled, c, request := s.dial(), s.dial(), frameOf(write, 400<<10)
		stalled.write(request[:200<<10])
		go c.write(request)
		c.read()
		same(t, "closed for being slow", errors.Is(stalled.ended(), errSlow), true)
	})
}

func TestAFrameBehindALongPollCannotKeepCreditFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "1"})
		stalled, c, request := s.dial(), s.dial(), frameOf(write, 400<<10)
		poll := frameOf(dayPoll, 0)
		stalled.write(poll, request)
		start := time.Now()
		go c.write(request)
		c.read()
		same(t, "the other client's wait", time.Since(start), time.Second+tick)
		same(t, "closed for being slow", errors.Is(stalled.ended(), errSlow), true)
	})
}

func TestIdleTimeoutSparesALongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"connections.max.idle.ms": "10000"})
		c, start := s.dial(), time.Now()
		c.write(frameOf(minutePoll, 0))
		c.read()
		same(t, "closed for idleness", errors.Is(c.ended(), errIdle), true)
		same(t, "after", time.Since(start).Round(time.Second), 70*time.Second)
	})
}
