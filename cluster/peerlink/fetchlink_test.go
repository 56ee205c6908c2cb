package peerlink

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
)

var batches = bytes.Repeat([]byte("batch"), 10000)

// leader answers fetches of one version, after the request's MaxWaitMillis.
func leader(t *testing.T, version int16) func(net.Conn) {
	return func(conn net.Conn) {
		for {
			var size uint32
			if binary.Read(conn, binary.BigEndian, &size) != nil {
				return
			}
			frame := make([]byte, size)
			if _, err := io.ReadFull(conn, frame); err != nil {
				return
			}
			request := kmsg.FetchRequest{Version: version}
			body, out := frame[10+binary.BigEndian.Uint16(frame[8:]):], append(make([]byte, 4), frame[4:8]...)
			if request.IsFlexible() {
				body, out = body[1:], append(out, 0)
			}
			if err := request.ReadFrom(body); err != nil {
				t.Error(err)
			}
			select {
			case <-time.After(time.Duration(request.MaxWaitMillis) * time.Millisecond):
			case <-t.Context().Done():
			}
			response := kmsg.FetchResponse{Version: version, SessionID: request.SessionID, Topics: []kmsg.FetchResponseTopic{
				{Partitions: []kmsg.FetchResponseTopicPartition{{RecordBatches: batches}}},
			}}
			out = response.AppendTo(out)
			binary.BigEndian.PutUint32(out, uint32(len(out)-4))
			if _, err := conn.Write(out); err != nil {
				return
			}
		}
	}
}

// startFetch checks a successful response itself, and gives the error.
func startFetch(t *testing.T, link peer.FetchLink, request *kmsg.FetchRequest) <-chan error {
	done := make(chan error, 1)
	link.Fetch(request, time.Second, func(response *kmsg.FetchResponse, buffer messages.Releaser, err error) {
		if err == nil {
			if response.SessionID != request.SessionID || !bytes.Equal(response.Topics[0].Partitions[0].RecordBatches, batches) {
				t.Errorf("fetch %d got the wrong response", request.SessionID)
			}
			buffer.Release()
		}
		done <- err
		close(done)
	})
	return done
}

func TestFetchLink(t *testing.T) {
	for _, version := range []int16{11, 15} {
		synctest.Test(t, func(t *testing.T) {
			l := newLink(t, echo)
			l.server.Follower = leader(t, version)
			link := l.Follow("b")
			var serial int32
			fetch := func(waitMillis int32) <-chan error {
				serial++
				return startFetch(t, link, &kmsg.FetchRequest{Version: version, SessionID: serial, MaxWaitMillis: waitMillis})
			}
			if err := errors.Join(<-fetch(0), <-fetch(500), <-fetch(900)); err != nil || l.dials.Load() != 1 {
				t.Fatalf("%v, after %d dials", err, l.dials.Load())
			}

			late := fetch(5000)
			if err := <-fetch(0); !errors.Is(err, errFetchUnderWay) {
				t.Errorf("a second fetch: %v", err)
			}
			if err := <-late; !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a late answer: %v", err)
			}
			if err := <-fetch(0); err != nil || l.dials.Load() != 2 {
				t.Errorf("after an error: %v, and %d dials", err, l.dials.Load())
			}

			waiting := fetch(500)
			synctest.Wait()
			link.Close()
			if <-waiting == nil || <-fetch(0) == nil {
				t.Error("a closed link went on fetching")
			}
		})
	}
}

func TestBadFetchResponseIsAnError(t *testing.T) {
	for name, data := range map[string]string{
		"huge":       "\x7f\xff\xff\xff\x00\x00\x00\x01",
		"empty":      "\x00\x00\x00\x00\x00\x00\x00\x01",
		"misordered": "\x00\x00\x00\x0c\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x00",
		"cut":        "\x00\x00\x00\x0c\x00\x00\x00\x01\x00",
		"garbage":    "\x00\x00\x00\x05\x00\x00\x00\x01\x00",
	} {
		if _, _, err := readFetchResponse(bytes.NewReader([]byte(data)), 4, 1); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

// The reply function runs replicas, and one of them may stall in a write.
func TestAReplyThatDoesNotReturnHoldsUpNoLaterFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, echo)
		l.server.Follower = leader(t, 15)
		link, release := l.Follow("b"), make(chan struct{})
		defer link.Close()
		request := &kmsg.FetchRequest{Version: 15}
		link.Fetch(request, time.Second, func(*kmsg.FetchResponse, messages.Releaser, error) { <-release })
		synctest.Wait()
		during := errors.Join(<-startFetch(t, link, request), <-startFetch(t, link, request))
		close(release)
		synctest.Wait()
		if err := errors.Join(during, <-startFetch(t, link, request)); err != nil || l.dials.Load() != 1 {
			t.Fatalf("%v, after %d dials", err, l.dials.Load())
		}
	})
}
