package rig

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Ports come from below the ephemeral range, so that no outgoing connection takes
// one while its server is down. A listener on port+portCount holds the claim
// against other rigs until the test ends.
const firstPort, portCount = 11000, 10000

// FreePort reserves a loopback port until the test ends.
func FreePort(t T) int {
	t.Helper()
	var err error
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		var claim, probe net.Listener
		if claim, err = net.Listen("tcp", loopback(port+portCount)); err != nil {
			continue
		}
		if probe, err = net.Listen("tcp", loopback(port)); err != nil {
			Check(t, claim.Close())
			continue
		}
		Check(t, probe.Close())
		t.Cleanup(func() { Check(t, claim.Close()) })
		return port
	}
	t.Fatalf("find a free port: %v", err)
	return 0
}

// FreeAddr is [FreePort] as 127.0.0.1:PORT.
func FreeAddr(t T) string {
	t.Helper()
	return loopback(FreePort(t))
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

const requestTimeout = 15 * time.Second

// Request sends one request, at the version set in it, to the broker at addr on a
// new connection. Unlike a client, it neither routes nor retries.
func Request(addr string, request kmsg.Request) (response kmsg.Response, err error) {
	conn, err := net.DialTimeout("tcp", addr, requestTimeout)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	if err := conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("rig")).AppendRequest(nil, request, 1)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame, err := io.ReadAll(io.LimitReader(conn, int64(size)))
	if err != nil {
		return nil, err
	}
	response = request.ResponseKind()
	return response, DecodeResponse(frame, response)
}

// DecodeResponse reads a frame, less its length, into a response whose version is set.
func DecodeResponse(frame []byte, response kmsg.Response) error {
	reader := kbin.Reader{Src: frame}
	reader.Int32() // correlation ID
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&reader)
	}
	if err := reader.Complete(); err != nil {
		return err
	}
	return response.ReadFrom(reader.Src)
}

var httpClient = &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// httpGet gives the body of a 200 answer.
func httpGet(addr, path string) (string, error) {
	response, err := httpClient.Get("http://" + addr + path)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return string(body), errors.Join(err, response.Body.Close())
}
