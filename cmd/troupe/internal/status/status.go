// Package status is "troupe cluster status" and "troupe cluster config".
package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// maxNamed bounds the topics in trouble that a page names.
const maxNamed = 10

// The states of a broker.
const (
	up   = "up"
	down = "down"
	// failing is live as far as the cluster knows, and does not answer or has a failed folder.
	failing = "failing"
	// full has a folder that takes no more records.
	full = "full"
)

type report struct {
	ID         string `json:"cluster_id"`
	Controller *int32 `json:"controller"`
	Healthy    bool   `json:"healthy"`
	// These three are from check. Level is nil if the broker that answered has none.
	Level      *metadata.FeatureLevel `json:"feature_level"`
	Failover   health.Failover        `json:"failover"`
	Problems   []health.Problem       `json:"problems"`
	Topics     int                    `json:"topics"`
	Partitions int                    `json:"partitions"`
	cli.Health
	Moving   *int      `json:"moving_partitions"`
	Brokers  []*broker `json:"brokers"`
	Troubled []trouble `json:"topics_in_trouble"`

	check health.Report
}

type broker struct {
	ID       int32          `json:"id"`
	Address  string         `json:"address"`
	Rack     string         `json:"rack"`
	State    string         `json:"state"`
	Problem  string         `json:"problem,omitempty"`
	Leaders  display.Count  `json:"leaders"`
	Replicas display.Count  `json:"replicas"`
	Data     *display.Bytes `json:"data_bytes"`
	Free     *display.Bytes `json:"disk_free_bytes"`
	Total    *display.Bytes `json:"disk_total_bytes"`
}

type trouble struct {
	Topic string `json:"topic"`
	cli.Health
}

func Command(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the brokers, and whether every partition is safe",
		Long: `Show the brokers, and whether every partition is safe.

A cluster is healthy when a failover could happen now: the controller holds its lock
and acts, every live broker can write to Consul and load the metadata there, every
partition has a leader and all its replicas in sync, and every live broker answers and
has room on its disk. A replica that a move is still filling does not count.

Kafka and older Troupe brokers cannot test a failover. The line "Failover" then says
so, and the check goes by the partitions, the brokers and an answer from the controller.`,
		Example: "  troupe cluster status\n  troupe cluster status --check >/dev/null && echo 'safe to restart the next broker'",
		Args:    cli.Args(),
	}
	check := cmd.Flags().Bool("check", false, "exit with 1 unless the cluster is healthy")
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		r, err := gather(ctx, s)
		if err != nil {
			return err
		}
		if err := s.Print(r, r.draw); err != nil || r.Healthy || !*check {
			return err
		}
		return errors.New("the cluster is not healthy: " + r.check.Summary())
	})
}

// unsupportedOrDenied reports whether a cluster is too old to answer, or will not answer this user.
func unsupportedOrDenied(err error) bool {
	return errors.Is(err, client.ErrUnsupported) || errors.Is(err, kerr.ClusterAuthorizationFailed)
}

func gather(ctx context.Context, s *cli.Session) (*report, error) {
	topics, err := s.Admin.Topics(ctx)
	if err != nil {
		return nil, err
	}
	fenced, err := s.Admin.FencedBrokers(ctx)
	if err != nil && !unsupportedOrDenied(err) {
		return nil, err
	}
	dirs, err := s.Admin.LogDirs(ctx)
	if err != nil {
		return nil, err
	}
	r := &report{ID: s.Cluster.ID, Controller: cli.Known(s.Cluster.Controller), Topics: len(topics), Troubled: []trouble{}}
	tested := make(chan *health.Report, 1)
	go func() { tested <- askHealth(ctx, s) }()
	// Only the controller answers this. The wait is short, since the status matters most when it is down.
	briefly, cancel := context.WithTimeout(ctx, s.Timeout/10)
	defer cancel()
	moves, controllerErr := s.Admin.Reassignments(briefly)
	if controllerErr == nil {
		r.Moving = new(len(moves))
	} else if unsupportedOrDenied(controllerErr) {
		controllerErr = nil
	}
	fromBroker := <-tested
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}

	brokers := map[int32]*broker{}
	for _, b := range s.Cluster.Brokers {
		brokers[b.ID] = &broker{ID: b.ID, Address: b.Addr, Rack: b.Rack, State: up}
	}
	for _, b := range fenced {
		brokers[b.ID] = &broker{ID: b.ID, Address: b.Addr, Rack: b.Rack, State: down}
	}
	for _, topic := range topics {
		r.count(topic, brokers, moves)
	}
	for _, dir := range dirs {
		if b := brokers[dir.Broker]; b != nil {
			b.addLogDir(dir)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(brokers)) {
		r.Brokers = append(r.Brokers, brokers[id])
	}
	seen := r.observations(topics, moves)
	if fromBroker == nil {
		seen.ControllerErr = controllerErr
		r.check = health.Evaluate(seen)
	} else {
		// A broker that its peers reach may still be out of the clients' reach.
		r.check = *fromBroker
		r.check.Merge(health.Evaluate(seen))
	}
	r.Healthy, r.Failover, r.Problems = r.check.Healthy(), r.check.Failover, append([]health.Problem{}, r.check.Problems...)
	if r.check.Level != 0 {
		r.Level = &r.check.Level
	}
	return r, nil
}

func (r *report) count(topic client.Topic, brokers map[int32]*broker, moves map[client.TopicPartition]client.Reassignment) {
	t := trouble{Topic: topic.Name}
	for _, p := range topic.Partitions {
		for _, id := range p.Replicas {
			if brokers[id] == nil {
				brokers[id] = &broker{ID: id, State: down}
			}
			brokers[id].Replicas++
			if id == p.Leader {
				brokers[id].Leaders++
			}
		}
		adding := moves[client.TopicPartition{Topic: topic.Name, Partition: p.Partition}].Adding
		added := func(id int32) bool { return slices.Contains(adding, id) }
		p.Replicas, p.ISR = slices.DeleteFunc(slices.Clone(p.Replicas), added), slices.DeleteFunc(slices.Clone(p.ISR), added)
		t.Add(p)
		r.Add(p)
		r.Partitions++
	}
	if t.Health != (cli.Health{}) {
		r.Troubled = append(r.Troubled, t)
	}
}

func (b *broker) addLogDir(dir client.LogDir) {
	if dir.Err != nil {
		if !unsupportedOrDenied(dir.Err) {
			b.State, b.Problem = failing, dir.Err.Error()
		}
		return
	}
	add := func(sum **display.Bytes, n int64) {
		if *sum == nil {
			*sum = new(display.Bytes)
		}
		**sum += display.Bytes(n)
	}
	add(&b.Data, 0)
	for _, replica := range dir.Replicas {
		add(&b.Data, replica.Bytes)
	}
	if dir.TotalBytes > 0 {
		add(&b.Free, dir.UsableBytes)
		add(&b.Total, dir.TotalBytes)
		if dir.UsableBytes == 0 && b.State == up {
			b.State = full
		}
	}
}

func (r *report) draw(page *display.Page) {
	page.Field("Cluster", r.ID)
	if r.Healthy {
		page.Field("Health", "ok")
	} else {
		page.Field("Health", display.Alert(r.check.Summary()))
	}
	if r.Failover == health.Impossible {
		page.Field("Failover", display.Alert(r.check.FailoverText()))
	} else {
		page.Field("Failover", r.check.FailoverText())
	}
	if n := r.check.NoSpare; n > 0 && r.Failover != health.SingleBroker {
		page.Field("No spare replica", display.Plural(n, "partition")+" would go offline or refuse acks=all while a broker restarts")
	}
	page.Field("Controller", r.Controller)
	if r.Level != nil {
		page.Field("Feature level", r.check.LevelText())
	}
	page.Field("Topics", fmt.Sprintf("%v, with %s", display.Count(r.Topics), display.Plural(r.Partitions, "partition")))
	if r.Moving != nil && *r.Moving > 0 {
		page.Field("Moving", display.Plural(*r.Moving, "partition"))
	}
	page.Gap()
	table := page.Table("BROKER", "ADDRESS", "RACK", "STATE", "LEADERS", "REPLICAS", "DATA", "DISK FREE")
	for _, b := range r.Brokers {
		var state, free any = b.State, nil
		if b.State != up {
			state = display.Alert(b.State)
		}
		if b.Total != nil {
			free = fmt.Sprintf("%v (%d%%)", b.Free, *b.Free*100 / *b.Total)
		}
		table.Row(b.ID, b.Address, b.Rack, state, b.Leaders, b.Replicas, b.Data, free)
	}
	for _, p := range r.Problems {
		page.Gap()
		page.Alertf("Problem: %s", p.Summary)
		if p.Detail != "" {
			page.Linef("  %s", p.Detail)
		}
		page.Linef("  Next: %s", p.Next)
		for _, w := range p.Waits {
			page.Linef("  %s-%d: %s", w.Topic, w.Partition, w.Why)
			page.Linef("    %s", w.Next)
		}
	}
	if len(r.Troubled) > 0 {
		page.Gap()
		table := page.Table("TOPIC", "PARTITIONS IN TROUBLE")
		for _, t := range r.Troubled[:min(len(r.Troubled), maxNamed)] {
			table.Row(t.Topic, t.Summary())
		}
		if more := len(r.Troubled) - maxNamed; more > 0 {
			page.Linef("and %d more: see 'troupe topic list --all'", more)
		}
	}
}

// askHealth has a broker test the cluster. It gives nil if that broker does not know how.
func askHealth(ctx context.Context, s *cli.Session) (report *health.Report) {
	request := kmsg.NewPtrDescribeClusterRequest()
	diagnostics.Ask(&request.UnknownTags)
	err := s.Admin.Do(ctx, request, func(answer kmsg.Response) error {
		response := answer.(*kmsg.DescribeClusterResponse)
		if attached, found := diagnostics.Get[health.Report](&response.UnknownTags); found {
			report = &attached
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err == nil || unsupportedOrDenied(err) {
		return report
	}
	return &health.Report{Broker: messages.NoNode, Failover: health.Impossible, Problems: []health.Problem{{
		Kind: health.CheckDidNotComplete, Urgent: true, Summary: "no broker completed the check",
		Detail: err.Error(), Next: "Try again, with a --timeout of 10s or more.",
	}}}
}

// observations is what Kafka's protocol shows of the cluster.
func (r *report) observations(topics []client.Topic, moves map[client.TopicPartition]client.Reassignment) health.Observations {
	image := metadata.Image{Controller: messages.NoNode}
	answers := make(map[messages.NodeID]health.Answer)
	for _, b := range r.Brokers {
		image.Brokers = append(image.Brokers, &metadata.Broker{ID: b.ID, Fenced: b.State == down})
		switch b.State {
		case up:
			answers[b.ID] = health.Answer{Status: &stats.Broker{}}
		case full:
			answers[b.ID] = health.Answer{Status: &stats.Broker{Disk: stats.Disk{State: metadata.DiskFull}}}
		case failing:
			answers[b.ID] = health.Answer{Err: errors.New(b.Problem)}
		}
	}
	for _, t := range topics {
		topic := &metadata.Topic{Name: t.Name}
		for _, p := range t.Partitions {
			// Kafka's Metadata does not say which replicas may lead, so none is taken to have lost data.
			topic.Partitions = append(topic.Partitions, &metadata.Partition{
				Replicas: p.Replicas, LastKnown: p.Replicas, ISR: p.ISR, Leader: max(p.Leader, messages.NoNode),
				Adding: moves[client.TopicPartition{Topic: t.Name, Partition: p.Partition}].Adding,
			})
		}
		image.Topics = image.Topics.With(topic)
	}
	return health.Observations{Broker: messages.NoNode, Image: metadata.NewImage(image), Answers: answers}
}
