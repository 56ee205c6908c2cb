//go:build integration

package upgrade

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// version is the programs that were built from one commit.
type version struct{ name, troupe, counter string }

// fixture is a lone broker or a cluster that began on the release, and the clients that keep it busy.
type fixture struct {
	t *testing.T
	*rig.Cluster
	release, today version
	admin          *kadm.Client
	load           *workload.Load
	items          []item
	cleanStops     int
}

// item is one kind of stored thing, which the release has written.
type item struct {
	name string
	// check runs after each restart. It is tried again until it passes, and may be nil.
	check func() error
	// resume runs once every broker is upgraded, and goes on from what was stored. It may be nil.
	resume func()
}

// startFixture starts brokers of the release, puts them under load, and fills them.
func startFixture(t *testing.T, brokers int) *fixture {
	s := &fixture{
		t:       t,
		release: version{"the release", rig.ReleasePath(t), buildCounter(t, rig.ReleaseSource(t))},
		today:   version{"this checkout", rig.TroupePath(t), buildCounter(t, rig.Source(t))},
	}
	settings := append(workload.BrokerSettings(), "log.cleaner.backoff.ms=200", fmt.Sprint("min.insync.replicas=", min(brokers, 2)),
		fmt.Sprint("offsets.topic.replication.factor=", brokers), fmt.Sprint("transaction.state.log.replication.factor=", brokers))
	s.Cluster = rig.NewTroupe(t, rig.TroupeConfig{Brokers: brokers, Settings: settings}).Secure(t, []string{"SASL_PLAINTEXT"})
	for _, b := range s.Brokers {
		b.Command[0] = s.release.troupe
	}
	s.logf("the release starts")
	s.Start()
	s.admin = kadm.NewClient(s.client())
	s.load = workload.Start(t, s.Cluster, workload.Config{Client: workload.Franz{}, Bootstrap: s.Addrs(), Seed: 1, Rate: 500})
	s.store("a trimmed log", s.storeTrimmedLog)
	s.store("a compacted log", s.storeCompactedLog)
	s.store("a producer's sequences", s.storeSequences)
	s.store("transactions", s.storeTransactions)
	s.store("groups", s.storeGroups)
	s.store("topics", s.storeTopics)
	s.store("settings", s.storeSettings)
	s.store("users, ACLs and quotas", s.storeAccess)
	s.store("a stream application's state", s.storeStreamState)
	s.store("export folders", s.storeExports)
	if brokers > 1 {
		s.store("a move", s.storeMove)
	}
	s.check()
	return s
}

func (s *fixture) store(name string, write func() item) {
	s.t.Helper()
	s.logf("storing %s", name)
	stored := write()
	stored.name = name
	s.items = append(s.items, stored)
}

// ending is a way to end a broker's process.
type ending string

const (
	stopped ending = "stopped"
	killed  ending = "killed"
)

// restart takes one broker through the manual's rolling upgrade, and checks what is stored.
func (s *fixture) restart(b *rig.Broker, how ending, next version) {
	s.t.Helper()
	s.awaitHealth()
	s.logf("broker %d is %s, and starts from %s; the controller was %d", b.ID, how, next.name, s.controller().ID)
	s.end(b, how)
	if len(s.Brokers) > 1 {
		s.load.AwaitProgress()
	}
	s.start(b, next)
}

func (s *fixture) start(b *rig.Broker, v version) {
	s.t.Helper()
	b.Command[0] = v.troupe
	b.Start()
	// The broker gets its partitions back, so that it serves the load and the checks.
	s.awaitHealth()
	s.await(s.today, "cluster", "elect")
	s.load.AwaitRecovery()
	s.check()
	if s.logged("possible data loss") > 0 {
		s.t.Fatal("the restart of one broker was reported as possible data loss")
	}
}

func (s *fixture) end(b *rig.Broker, how ending) {
	s.t.Helper()
	if how == killed {
		b.Kill()
		return
	}
	rig.Check(s.t, b.Stop())
	s.cleanStops++
}

// awaitHealth asks with both commands, since an operator may have either.
func (s *fixture) awaitHealth() {
	s.t.Helper()
	s.await(s.release, "cluster", "status", "--check")
	s.await(s.today, "cluster", "status", "--check")
}

// await runs a command against the cluster until it succeeds.
func (s *fixture) await(v version, args ...string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint(args, " of ", v.name), func() error {
		stdout, stderr, err := rig.Exec("", slices.Concat([]string{v.troupe}, args, []string{"-b", s.Bootstrap()})...)
		if err != nil {
			return fmt.Errorf("%w\n%s%s", err, stdout, stderr)
		}
		return nil
	})
}

func (s *fixture) check() {
	s.t.Helper()
	for _, item := range s.items {
		if item.check != nil {
			rig.Eventually(s.t, item.name+" to be whole", item.check)
		}
	}
	s.checkLevel()
}

// finish goes on from all that the release stored, and checks the load's history.
// It leaves the brokers stopped.
func (s *fixture) finish() {
	s.t.Helper()
	s.awaitHealth()
	// Replication would hide a mark of a clean stop that the other version cannot read.
	if known := s.logged("last_stop=clean"); known < s.cleanStops {
		s.t.Errorf("of %d clean stops, only %d were known as such at the next start", s.cleanStops, known)
	}
	for _, item := range s.items {
		if item.resume != nil {
			s.logf("going on from %s", item.name)
			item.resume()
		}
	}
	s.logf("the audit begins")
	report := s.load.Audit()
	s.logf("%d records sent, %d acknowledged, %d polled", report.Sent, report.Acknowledged, report.Polled)
	rig.Check(s.t, report.Err())
	if report.Excused > 0 {
		s.t.Errorf("the checker excused %d anomalies, though no disk was harmed", report.Excused)
	}
}

// controller waits until the brokers agree on one.
func (s *fixture) controller() *rig.Broker {
	s.t.Helper()
	var ids []int32
	rig.Eventually(s.t, "agreement on the controller", func() error {
		ids = nil
		for _, b := range s.Brokers {
			metadata, err := b.Metadata()
			if err != nil {
				return err
			}
			ids = append(ids, metadata.ControllerID)
		}
		if ids[0] < 1 || slices.Min(ids) != slices.Max(ids) {
			return fmt.Errorf("they name %v", ids)
		}
		return nil
	})
	return s.Broker(ids[0])
}

// controllerFirst gives the brokers of a cluster of three.
func (s *fixture) controllerFirst() []*rig.Broker {
	first := s.controller()
	return []*rig.Broker{first, s.Broker(first.ID%3 + 1), s.Broker((first.ID+1)%3 + 1)}
}

// run runs a command of the release against the cluster.
func (s *fixture) run(stdin string, args ...string) {
	s.t.Helper()
	rig.Output(s.t, stdin, slices.Concat([]string{s.release.troupe}, args, []string{"-b", s.Bootstrap()})...)
}

// logged gives the number of times that the brokers have logged the text so far.
func (s *fixture) logged(text string) (count int) {
	for _, b := range s.Brokers {
		count += strings.Count(b.Log(), text)
	}
	return count
}

// logf gives the time, by which to find the step in the brokers' logs.
func (s *fixture) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Log(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (s *fixture) client(options ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.Addrs()...), kgo.MetadataMinAge(50 * time.Millisecond), kgo.ProducerLinger(0), kgo.AlwaysRetryEOF(),
		kgo.FetchMaxWait(100 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, options...)...)
	rig.Check(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// createTopic makes a topic of one partition, with a replica on every broker.
func (s *fixture) createTopic(name string, settings ...string) {
	s.t.Helper()
	s.CreateTopic(name, 1, int16(len(s.Brokers)), settings...)
}

// write sends each value in a batch of its own.
func (s *fixture) write(producer *kgo.Client, topic string, values ...string) {
	s.t.Helper()
	for _, value := range values {
		rig.Check(s.t, producer.ProduceSync(rig.Context(s.t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// read gives the committed records of a topic's only partition, up to its last stable offset.
func (s *fixture) read(topic string) (records []*kgo.Record, err error) {
	ctx := rig.Context(s.t)
	ends, err := s.admin.ListCommittedOffsets(ctx, topic)
	if err = errors.Join(err, ends.Error()); err != nil {
		return nil, err
	}
	consumer := s.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer consumer.Close()
	for next := int64(0); next < ends[topic][0].Offset; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read %s from offset %d: %w", topic, next, err)
		}
		for _, r := range fetches.Records() {
			next = r.Offset + 1
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records, nil
}

// holds returns nil if a topic's committed records have exactly those values.
func (s *fixture) holds(topic string, want ...string) error {
	records, err := s.read(topic)
	var got []string
	for _, r := range records {
		got = append(got, string(r.Value))
	}
	return errors.Join(err, same("the records of "+topic, want, got))
}

func same[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

func numbered(prefix string, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprint(prefix, i))
	}
	return values
}
