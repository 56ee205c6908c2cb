package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

func TestImportingTheClientLinksNoBrokerAndNoConsul(t *testing.T) {
	t.Parallel()
	const module = "github.com/troupe-mq/troupe/"
	deps := strings.Fields(string(must(exec.Command("go", "list", "-deps", ".").Output())))
	expect(t, "the last package", deps[len(deps)-1], module+"client")
	allowed := []string{"client", "messages/backoff", "messages/batch", "messages/consumer", "messages/diagnostics", "messages/rights", "messages/unpack"}
	for _, dep := range deps {
		ours, isOurs := strings.CutPrefix(dep, module)
		if isOurs && !slices.Contains(allowed, ours) && !strings.HasPrefix(ours, "client/internal/") ||
			strings.Contains(dep, "hashicorp") || strings.Contains(dep, "protoactor") || strings.HasSuffix(dep, "/btree") || strings.HasSuffix(dep, "/kgo") {
			t.Errorf("package client depends on %s", dep)
		}
	}
}

type discoveryFunc func() ([]string, error)

func (f discoveryFunc) Brokers(context.Context) ([]string, error) { return f() }

func TestConfigIsChecked(t *testing.T) {
	for problem, config := range map[string]client.Config{
		"HOST:PORT":      {Brokers: []string{"a:1,b:2"}},
		"not both":       {Brokers: []string{"a:1"}, Discovery: discoveryFunc(nil)},
		"RequestTimeout": {RequestTimeout: -1},
	} {
		if _, err := client.New(config); !strings.Contains(fmt.Sprint(err), problem) {
			t.Errorf("got %v, want an error about %s", err, problem)
		}
	}
}

func TestClientAsksDiscoveryAgainWhenItsBrokersAreGone(t *testing.T) {
	t.Parallel()
	first, second, ctx := testkit.NewCluster(t), testkit.NewCluster(t), testContext(t)
	first.CreateTopic("t", 1)
	second.CreateTopic("t", 1)
	var asked atomic.Int32
	c := connect(t, first, func(c *client.Config) {
		c.Brokers, c.Discovery = nil, discoveryFunc(func() ([]string, error) {
			switch asked.Add(1) {
			case 1:
				return first.Addrs(), nil
			case 2:
				return nil, errors.New("not now")
			default:
				return second.Addrs(), nil
			}
		})
	})
	p := must(client.NewProducer(c, textProducerConfig{}))
	must(p.Send(ctx, toT("a")))
	first.Broker(1).Kill()
	must(p.Send(ctx, toT("b")))
	expect(t, "log", loggedValues(t, second, "t"), []string{"b"})
}

func TestUnreachableAdvertisedAddressIsNamed(t *testing.T) {
	brokers := oneTopic(t, 1)
	c := connect(t, brokers, func(c *client.Config) {
		c.Brokers = []string{"gateway:1"}
		c.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != "gateway:1" {
				return nil, errors.New("no route")
			}
			return new(net.Dialer).DialContext(ctx, network, brokers.Addrs()[0])
		}
	})
	_, err := must(client.NewProducer(c, textProducerConfig{DeliveryTimeout: time.Second})).Send(testContext(t), toT("v"))
	expectError(t, err, client.ErrUnreachable, client.ErrAdvertisedAddress)
	expect(t, "it names the address", strings.Contains(err.Error(), brokers.Addrs()[0]), true)
}

func TestOlderVersionsAreNegotiated(t *testing.T) {
	brokers, ctx := oneTopic(t, 1), testContext(t)
	ceilings := map[kmsg.Key]int16{kmsg.Produce: 3, kmsg.Metadata: 4, kmsg.OffsetFetch: 5, kmsg.OffsetCommit: 3, kmsg.ListOffsets: 1}
	c := connect(t, brokers, tampering(func(key kmsg.Key, version int16, frame []byte) []byte {
		if ceiling, ok := ceilings[key]; ok && version != ceiling {
			t.Errorf("%s went out as version %d", key.Name(), version)
		}
		if key != kmsg.ApiVersions {
			return frame
		}
		response := kmsg.ApiVersionsResponse{Version: version}
		check(response.ReadFrom(frame[8:]))
		for i, api := range response.ApiKeys {
			if ceiling, ok := ceilings[kmsg.Key(api.ApiKey)]; ok {
				response.ApiKeys[i].MaxVersion = ceiling
			}
		}
		return resized(response.AppendTo(frame[:8:8]))
	}))
	must(must(client.NewProducer(c, textProducerConfig{})).Send(ctx, toT("v")))
	offsets := map[client.TopicPartition]client.Offset{{Topic: "t"}: {Next: 1}}
	check(c.Admin().SetGroupOffsets(ctx, "g", offsets))
	expect(t, "offsets", must(c.Admin().GroupOffsets(ctx, "g")), offsets)
	expectError(t, errorOf(c.Admin().StableOffsets(ctx, "t")), client.ErrUnsupported)
}
