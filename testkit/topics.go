package testkit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// CreateTopic makes a topic with the default replication factor, which is the number
// of brokers up to three. Each config is a topic setting, as "KEY=VALUE".
func (c *Cluster) CreateTopic(name string, partitions int32, configs ...string) {
	c.t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, config := range configs {
		key, value, found := strings.Cut(config, "=")
		if !found {
			c.t.Fatalf("testkit: create topic %q: the config %q is not KEY=VALUE", name, config)
		}
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	response, err := c.admin(&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topic}})
	if err == nil {
		made := response.(*kmsg.CreateTopicsResponse).Topics[0]
		err = errorFor(made.ErrorCode, made.ErrorMessage)
	}
	if err != nil {
		c.t.Fatalf("testkit: create topic %q: %v", name, err)
	}
	c.await(fmt.Sprintf("create topic %q", name), func() error {
		_, err := c.agreed(name, 0)
		return err
	})
}

// Leader returns a partition's leader. After a fault it waits for the election: the
// result is running and not isolated, and all such brokers agree on it.
func (c *Cluster) Leader(topic string, partition int32) *Broker {
	c.t.Helper()
	return c.Broker(c.awaitLeader(topic, partition).Leader)
}

// Controller returns the broker that runs the controller, and waits as Leader does.
func (c *Cluster) Controller() *Broker {
	c.t.Helper()
	var id messages.NodeID
	c.await("find the controller", func() error {
		views, err := c.views()
		if err != nil {
			return err
		}
		id = views[0].Controller
		if id == messages.NoNode || !c.Broker(id).connected() || slices.ContainsFunc(views, func(v *metadata.View) bool { return v.Controller != id }) {
			return errors.New("there is none that is connected and that all brokers know")
		}
		return nil
	})
	return c.Broker(id)
}

// MoveLeader makes a broker the preferred leader of a partition, and elects it as soon
// as it is in sync. If it has no replica of the partition, it takes over the leader's.
func (c *Cluster) MoveLeader(topic string, partition int32, to *Broker) {
	c.t.Helper()
	to.running()
	what := fmt.Sprintf("move the leader of %s to broker %d", messages.PartitionName(topic, partition), to.id)
	before := c.awaitLeader(topic, partition)
	replaced := before.Leader
	if slices.Contains(before.Replicas, to.id) {
		replaced = to.id
	}
	replicas := slices.DeleteFunc(slices.Clone(before.Replicas), func(id int32) bool { return id == replaced })
	response, err := c.admin(&kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: slices.Insert(replicas, 0, to.id)}},
	}}})
	if err == nil {
		moved := response.(*kmsg.AlterPartitionAssignmentsResponse).Topics[0].Partitions[0]
		err = errorFor(moved.ErrorCode, moved.ErrorMessage)
	}
	if err != nil {
		c.t.Fatalf("testkit: %s: %v", what, err)
	}
	c.await(what, func() error {
		p, err := c.agreed(topic, partition)
		switch {
		case err != nil || p.Leader == to.id && len(p.Removing) == 0:
			return err
		case !slices.Contains(p.ISR, to.id):
			return errors.New("it is not in sync")
		}
		_, err = c.admin(&kmsg.ElectLeadersRequest{Version: 2, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}})
		return errors.Join(err, fmt.Errorf("broker %d still leads", p.Leader))
	})
}

// awaitLeader waits until a connected broker leads the partition.
func (c *Cluster) awaitLeader(topic string, partition int32) *metadata.Partition {
	c.t.Helper()
	var p *metadata.Partition
	c.await("find the leader of "+messages.PartitionName(topic, partition), func() (err error) {
		p, err = c.agreed(topic, partition)
		if err == nil && (p.Leader == messages.NoNode || !c.Broker(p.Leader).connected()) {
			err = errors.New("no connected broker leads it")
		}
		return err
	})
	return p
}

// agreed returns a partition's state if the connected brokers all have the same.
func (c *Cluster) agreed(topic string, partition int32) (*metadata.Partition, error) {
	views, err := c.views()
	if err != nil {
		return nil, err
	}
	first := views[0].Topic(topic).Partition(partition)
	for _, view := range views {
		switch p := view.Topic(topic).Partition(partition); {
		case p == nil:
			return nil, fmt.Errorf("broker %d knows no such partition", view.Self)
		case p.Epoch != first.Epoch:
			return nil, errors.New("the brokers differ")
		}
	}
	return first, nil
}

var errNoBroker = errors.New("every broker is down or isolated")

// views returns the metadata of each connected broker, of which there is at least one.
func (c *Cluster) views() ([]*metadata.View, error) {
	var views []*metadata.View
	for _, s := range c.servers((*Broker).connected) {
		views = append(views, s.Node().View())
	}
	if len(views) == 0 {
		return nil, errNoBroker
	}
	return views, nil
}

// admin bypasses the client listener, so that a trap meant for a client does not catch its request.
func (c *Cluster) admin(request kmsg.Request) (response kmsg.Response, err error) {
	servers := c.servers((*Broker).connected)
	if len(servers) == 0 {
		return nil, errNoBroker
	}
	done := make(chan struct{})
	servers[0].Node().Controller().Admin(request, waitTimeout, func(r kmsg.Response, code messages.Code) {
		response, err = r, errorFor(code, nil)
		close(done)
	})
	<-done
	return response, err
}

func errorFor(code messages.Code, message *string) error {
	if code != 0 && message != nil {
		return fmt.Errorf("%s: %s", messages.CodeName(code), *message)
	}
	return kerr.ErrorForCode(code)
}
