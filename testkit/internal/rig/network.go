package rig

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/wire"
)

// Ports come from below the ephemeral range, so that no outgoing connection takes one while its server is down. A
// listener on port+portCount reserves the port against other tests until this one ends.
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

const requestTimeout, maxResponseSize = 15 * time.Second, 100 << 20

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
	// The response refers to the buffer, so we never release it.
	frame, err := wire.ReadFrame(conn, maxResponseSize)
	if err != nil {
		return nil, err
	}
	response = request.ResponseKind()
	_, err = wire.ParseResponse(frame.B, response)
	return response, err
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
