package kafkaapi

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/messages/wire/wiretest"
)

func TestEveryDescriptorIsComplete(t *testing.T) {
	for _, api := range APIs() {
		_, rightsListed := kafkaAsks[api.Key]
		for part, present := range map[string]bool{
			"versions":                            api.Min <= api.Max,
			"MaxFrame":                            api.MaxFrame >= smallFrame,
			"layout":                              len(api.layout) > 0,
			"access rule":                         (api.access.check != nil) != api.access.unchecked,
			"refusal":                             api.refuse != nil,
			"handler":                             api.handle != nil || api.Key == kmsg.Produce,
			"row in kafkaAsks, in access_test.go": rightsListed,
		} {
			if !present {
				t.Errorf("%s has no %s", api.Key.Name(), part)
			}
		}
	}
	same(t, "rows in kafkaAsks", len(kafkaAsks), len(APIs()))
}

func TestEveryRefusalCarriesItsCode(t *testing.T) {
	for _, api := range APIs() {
		codes := wiretest.Codes(Refusal(wiretest.Sample(api.Key, api.Max, sampled), 42))
		same(t, api.Key.Name(), fmt.Sprint(codes), "[42]")
	}
}

func TestEveryVersionInTheTableIsParsedAndCanBeRefused(t *testing.T) {
	for _, api := range APIs() {
		request := api.Key.Request()
		if api.Max > request.MaxVersion() {
			t.Errorf("%s: kmsg cannot decode version %d", api.Key.Name(), api.Max)
		}
		for version := api.Min; version <= api.Max; version++ {
			request.SetVersion(version)
			header, _, err := ParseRequest(frameOf(request, 77)[wire.SizeLength:])
			if err != nil || header.CorrelationID != 77 || string(header.ClientID) != "tester" || !bytes.Equal(header.Body, request.AppendTo(nil)) {
				t.Fatalf("%s v%d: header %+v, %v", api.Key.Name(), version, header, err)
			}
			frame, err := wire.AppendResponse(nil, 77, Refusal(request, 29))
			if err != nil {
				t.Fatal(err)
			}
			if id, err := wire.ParseResponse(frame[wire.SizeLength:], request.ResponseKind()); id != 77 || err != nil {
				t.Errorf("%s v%d: correlation ID %d, %v", api.Key.Name(), version, id, err)
			}
		}
		request.SetVersion(api.Max + 1)
		if _, _, err := ParseRequest(frameOf(request, 77)[wire.SizeLength:]); !errors.Is(err, wire.ErrUnsupported) {
			t.Errorf("%s v%d: %v", api.Key.Name(), api.Max+1, err)
		}
	}
}

func TestFrameSizesAreCheckedBeforeTheFrameIsRead(t *testing.T) {
	for _, c := range []struct {
		name string
		size int32
		key  kmsg.Key
		want error
	}{
		{"a large Produce", 50 << 20, kmsg.Produce, nil},
		{"over the broker's limit", 100<<20 + 1, kmsg.Produce, wire.ErrMalformed},
		{"negative", -1, kmsg.Produce, wire.ErrMalformed},
		{"empty", 0, kmsg.Produce, wire.ErrMalformed},
		{"over the API's limit", 2 << 20, kmsg.Heartbeat, wire.ErrMalformed},
		{"a large frame of no API", 2 << 20, 9999, wire.ErrUnsupported},
	} {
		start := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(nil, uint32(c.size)), uint16(c.key))
		size, err := wire.FrameSize(start, 100<<20)
		if err == nil {
			err = new(connection).CheckSize(size, start[wire.SizeLength:])
		}
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}
