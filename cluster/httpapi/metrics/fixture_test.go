package metrics_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/stats"
)

const anyPort = "127.0.0.1:0"

// site is a cluster in this process whose brokers serve HTTP.
type site struct {
	*testing.T
	ctx     context.Context
	configs []process.Config
	// brokers is by ID less one, with nil for one that is down.
	brokers []*process.Server
	client  *kgo.Client
	admin   *kadm.Client
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, brokers int, log slog.Handler, settings map[string]string) *site {
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	s, registry := &site{T: t, ctx: ctx}, local.NewMemory()
	for id := 1; id <= brokers; id++ {
		own := map[string]string{"node.id": strconv.Itoa(id), "log.dirs": t.TempDir(), "listeners": anyPort, "offsets.topic.num.partitions": "3"}
		maps.Copy(own, settings)
		s.configs = append(s.configs, process.Config{Settings: own, HTTP: anyPort, PeerListen: anyPort, Shared: registry, Logger: slog.New(log)})
	}
	s.brokers = must(process.StartGroup(ctx, s.configs))
	s.client = s.connect()
	s.admin = kadm.NewClient(s.client)
	t.Cleanup(func() {
		s.client.Close()
		for i := range s.brokers {
			s.kill(int32(i + 1))
		}
		s.check(registry.Close())
		cancel()
	})
	return s
}

func (s *site) connect(options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(s.brokers[0].Info().Listeners[0].Addr), kgo.ProducerLinger(0), kgo.DisableIdempotentWrite(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))...))
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) kill(id int32) {
	if b := s.brokers[id-1]; b != nil {
		s.brokers[id-1] = nil
		s.check(b.Stop(process.Kill))
	}
}

func (s *site) restart(id int32) { s.brokers[id-1] = must(process.Start(s.ctx, s.configs[id-1])) }

func (s *site) createTopic(name string, partitions int32, replicas int16, configs map[string]*string) {
	s.Helper()
	_, err := s.admin.CreateTopic(s.ctx, partitions, replicas, configs, name)
	s.check(err)
	s.await(func() error {
		for _, b := range s.brokers {
			if b.Node().View().Topic(name) == nil {
				return fmt.Errorf("broker %d does not know %s", b.Info().NodeID, name)
			}
		}
		return nil
	})
}

func (s *site) produce(topic string, partition int32, n int) {
	s.Helper()
	var records []*kgo.Record
	for range n {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("value")})
	}
	s.check(s.client.ProduceSync(s.ctx, records...).FirstErr())
}

func (s *site) commit(group, topic string, partition int32, offset int64) {
	s.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, offset, -1)
	s.check(s.admin.CommitAllOffsets(s.ctx, group, offsets))
}

func (s *site) get(b *process.Server, path string) (status int, body string) {
	response, err := http.Get("http://" + b.Info().HTTP + path)
	s.check(err)
	defer func() { s.check(response.Body.Close()) }()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// values gives the values of a series, or of all that start with it, on the running brokers.
func (s *site) values(series string) (values []float64) {
	for _, b := range s.brokers {
		if b == nil {
			continue
		}
		_, body := s.get(b, "/metrics")
		for line := range strings.Lines(body) {
			if strings.HasPrefix(line, series) {
				values = append(values, must(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)))
			}
		}
	}
	return values
}

func (s *site) sum(series string) (sum float64) {
	for _, value := range s.values(series) {
		sum += value
	}
	return sum
}

func (s *site) await(try func() error) {
	s.Helper()
	for err := try(); err != nil; err = try() {
		select {
		case <-s.ctx.Done():
			s.Fatal(err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (s *site) awaitSum(series string, want float64) {
	s.Helper()
	s.await(func() error {
		if got := s.sum(series); got != want {
			return fmt.Errorf("%s adds up to %v, want %v", series, got, want)
		}
		return nil
	})
}

// awaitValues also checks how many brokers report the series.
func (s *site) awaitValues(series string, want ...float64) {
	s.Helper()
	s.await(func() error {
		if got := s.values(series); fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("%s is %v, want %v", series, got, want)
		}
		return nil
	})
}

// status asks broker 1 for another's status.
func (s *site) status(id int32, ask stats.Request) (status *stats.Broker, err error) {
	done := make(chan struct{})
	s.brokers[0].Node().StatusOf(id, &ask, func(got *stats.Broker, failure error) { status, err = got, failure; close(done) })
	<-done
	return status, err
}
